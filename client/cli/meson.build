kiln_cli = executable('kiln',
  'array.c', 'bench.c', 'bench_gemm.c', 'bench_latency.c', 'bench_startup.c', 'convert.c', 'daemon.c',
  'file.c', 'location.c', 'main.c', 'npy.c', 'operand.c', 'ops.c', 'product.c', 'run.c', 'safetensors.c',
  'status.c', 'timing.c',
  dependencies: [libkiln_dep, protocol_dep, jansson_dep, math_dep],
  install: true,
  install_rpath: get_option('prefix') / get_option('libdir'))
