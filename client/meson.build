# kiln.h includes kiln_types.h by its installed name.
libkiln_include = include_directories('include', '../protocol')
libkiln_map = meson.current_source_dir() / 'libkiln.map'
libkiln_parts = [protocol_dep, dependency('msgpack', static: true)]

libkiln_objects = static_library('kiln-objects',
  'buffer.c', 'connection.c', 'control.c', 'jobs.c', 'names.c', 'outcomes.c', 'query.c', 'request.c',
  'program.c', 'struct_size.c', 'transfer.c', 'weights.c',
  include_directories: libkiln_include,
  link_with: wire_lib,
  dependencies: libkiln_parts,
  pic: true)

if get_option('wheel')
  subdir('python')
  subdir_done()
endif

libkiln = shared_library('kiln',
  objects: libkiln_objects.extract_all_objects(recursive: false),
  link_with: wire_lib,
  dependencies: libkiln_parts,
  link_args: ['-Wl,--version-script=' + libkiln_map],
  link_depends: 'libkiln.map',
  version: meson.project_version(),
  soversion: '0',
  install: true)

install_headers('include/kiln.h', '../protocol/kiln_types.h')
configure_file(input: 'kiln.pc.in', output: 'kiln.pc', install_dir: get_option('libdir') / 'pkgconfig',
  configuration: {
    'prefix': '${pcfiledir}/..' / prefix_from['libdir'],
    'includedir': '${prefix}' / get_option('includedir'),
    'libdir': '${prefix}' / get_option('libdir'),
    'version': meson.project_version()})

# With static_deps, programs carry the library inside them and so run wherever they are copied.
libkiln_dep = declare_dependency(
  link_with: static_deps ? libkiln_objects : libkiln,
  include_directories: libkiln_include)

subdir('cli')
subdir('ggml')
subdir('examples')
