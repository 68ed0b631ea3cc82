# A process finds the stand-in through LD_LIBRARY_PATH.
hip_stand_in = shared_library('amdhip64',
  'stand_in/device.c', 'stand_in/graph.c', 'stand_in/memory.c', 'stand_in/module.c', 'stand_in/save.c',
  'stand_in/stream.c',
  soversion: '7',
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,--exclude-libs,ALL',
  dependencies: kernels_dep)
rocblas_stand_in = shared_library('rocblas', 'stand_in/rocblas.c', '../../kernels/cpu/openblas.c',
  soversion: '5',
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,--exclude-libs,ALL',
  link_with: hip_stand_in,
  dependencies: [protocol_dep, threads_dep, cc.find_library('dl', required: false)])
hip_stand_in_dir = meson.current_build_dir()

hip_tests = executable('hip_tests', 'main.c', 'test_arch.c', 'test_object.c', 'test_stand_in.c', 'test_tables.c',
  link_with: hip_stand_in,
  dependencies: [kernels_dep, check_dep])
hip_test_args = []
if hip_targets.length() > 0
  hip_test_args = [meson.project_build_root() / 'kernels/gpu/gemm_finish.@0@.hsaco'.format(hip_targets[0]), hip_targets[0]]
endif
test('hip', hip_tests, args: hip_test_args, depends: gpu_objects, suite: 'amd', timeout: 600)

hip_include = get_option('hip_include')
if import('fs').exists(hip_include / 'hip/hip_runtime_api.h')
  test('hip abi', executable('hip_abi_test', 'hip_abi_test.c', c_args: ['-isystem', hip_include],
    include_directories: root_include), suite: 'amd')
else
  test('hip abi', skip_test, args: [skip_args, 'HIP\'s headers are not in ' + hip_include], suite: 'amd')
endif
