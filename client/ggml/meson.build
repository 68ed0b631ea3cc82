# It carries its own libkiln, so that it loads wherever it is copied.
ggml_plugin = shared_module('ggml-kiln',
  'buffer.c', 'cells.c', 'chores.c', 'compute.c', 'host.c', 'lowering.c', 'plugin.c', 'programs.c', 'rules.c',
  'script.c', 'session.c', 'storage.c', 'values.c', 'view.c', 'weights.c',
  'lower_attention.c', 'lower_elementwise.c', 'lower_moves.c', 'lower_products.c', 'lower_rope.c',
  'lower_experts.c', 'lower_indexing.c', 'lower_rows.c', 'lower_softmax.c', 'lower_unary.c',
  include_directories: libkiln_include,
  link_with: libkiln_objects,
  dependencies: [protocol_dep, math_dep, threads_dep, cc.find_library('dl', required: false)],
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'plugin.map', '-Wl,-z,nodelete'],
  link_depends: 'plugin.map',
  install: true,
  install_dir: get_option('libdir') / 'kiln')
