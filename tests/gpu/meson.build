# The toolkit's headers and libraries serve tests and benchmarks only.
cuda_toolkit_dep = dependency('', required: false)
cublas_dep = dependency('', required: false)
if nvcc.found()
  fs = import('fs')
  cuda_home = fs.parent(fs.parent(nvcc.full_path()))
  cuda_headers = declare_dependency(compile_args: ['-isystem', cuda_home / 'include'])
  cuda_libraries = [cuda_home / 'lib64', cuda_home / 'lib64' / 'stubs']
  cuda_driver = cc.find_library('cuda', dirs: cuda_libraries, required: false)
  cublas_dep = cc.find_library('cublasLt', dirs: cuda_libraries, required: false)
  if cuda_driver.found() and cc.has_header('cuda.h', dependencies: cuda_headers)
    cuda_toolkit_dep = declare_dependency(dependencies: [cuda_headers, cuda_driver])
  endif
endif

if cuda_toolkit_dep.found()
  test('cuda abi', executable('cuda_abi_test', 'cuda_abi_test.c', dependencies: cuda_headers,
    include_directories: root_include), suite: 'gpu')
else
  test('cuda abi', skip_test, args: [skip_args, 'the CUDA toolkit was not found'], suite: 'gpu')
endif

if cuda_toolkit_dep.found() and cc.has_header('cublas_v2.h', dependencies: cuda_headers)
  test('cublas abi', executable('cublas_abi_test', 'cublas_abi_test.c', dependencies: cuda_headers,
    include_directories: root_include), suite: 'gpu')
else
  test('cublas abi', skip_test, args: [skip_args, 'cuBLAS\'s header was not found'], suite: 'gpu')
endif
