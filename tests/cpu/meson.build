cpu_tests = executable('cpu_tests',
  'fixture.c', 'main.c', 'random_gemm.c', 'test_epilogue.c', 'test_gemm.c', 'test_host.c', 'test_queue.c',
  'test_attention.c', 'test_quant.c',
  dependencies: [harness_dep, check_dep])
test('cpu', cpu_tests, suite: 'cpu', timeout: 600)
