unit_tests = executable('unit_tests',
  'main.c', 'support.c', 'test_engine.c', 'test_error.c', 'test_half.c', 'test_lowering.c', 'test_overlap.c',
  'test_params.c', 'test_reference.c', 'test_shapes.c', 'test_steps.c', 'test_table.c', 'test_tensor.c', '../kernels/proxy.c',
  'test_attention.c', 'test_blas.c', 'test_quantized.c', 'test_rows.c',
  'test_blocks.c', 'test_child.c',
  'test_cells.c', 'test_workloads.c',
  dependencies: [kernels_dep, check_dep])
test('unit', unit_tests, suite: 'unit', timeout: 300)
