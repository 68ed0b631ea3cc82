cli_deps = [libkiln_dep, protocol_dep, jansson_dep, math_dep]

cli_operands_lib = static_library('cli-operands',
  'array.c', 'convert.c', 'daemon.c', 'file.c', 'gguf.c', 'location.c', 'npy.c', 'operand.c', 'safetensors.c',
  'safetensors_write.c', 'rewrite.c',
  dependencies: cli_deps)

kiln_command = executable('kiln',
  'bench.c', 'bench_gemm.c', 'bench_latency.c', 'bench_startup.c', 'inspect.c', 'main.c', 'ops.c',
  'product.c', 'run.c', 'status.c', 'tables.c', 'timing.c', 'tune.c',
  'checkup.c', 'columns.c', 'doctor.c', 'doctor_daemon.c', 'evict.c', 'tenants.c', 'weights.c',
  'activity.c', 'screen.c', 'timeline.c', 'top.c', 'trace.c',
  'import.c', 'packed_layer.c', 'quantize.c', 'quantizer.c', 'unpack.c',
  'exec.c',
  c_args: '-DKILN_PLUGIN_DIR="@0@"'.format(libdir_from_bindir / 'kiln'),
  link_with: cli_operands_lib,
  dependencies: [cli_deps, wire_dep],
  install: true,
  install_rpath: '$ORIGIN' / libdir_from_bindir)
