
if cuda_toolkit_dep.found() and cublas_dep.found()
  executable('gpu_gemm_bench', 'gpu/cell.c', 'gpu/cublas_peer.c', 'gpu/main.c', 'gpu/replay.c',
    dependencies: [kernels_dep, cuda_toolkit_dep, cublas_dep])
else
  message('cuBLASLt was not found: the GPU benchmark is left out')
endif
cpu_timing = static_library('cpu_timing', 'cpu_timing.c', dependencies: kernels_dep)
cpu_gemm_bench = executable('cpu_gemm_bench', 'cpu_gemm_bench.c', 'cpu_openblas.c', 'cpu_workload.c',
  link_with: cpu_timing, dependencies: kernels_dep)
cpu_quant_bench = executable('cpu_quant_bench', 'cpu_quant_bench.c', 'cpu_quant_load.c',
  link_with: cpu_timing, dependencies: kernels_dep)
executable('weights_bench', 'weights_bench.c', dependencies: [libkiln_dep, protocol_dep, jansson_dep])

# A static Jansson cannot go into a shared object, so this always loads the system's.
bench_bridge = shared_module('bench_bridge', 'bridge/bridge.c',
  objects: kernels_lib.extract_all_objects(recursive: true),
  link_with: kernels_parts,
  dependencies: [wire_dep, threads_dep, math_dep, dependency('jansson')])
