harness_lib = static_library('harness',
  'cases.c', 'contenders.c', 'memory.c', 'proxy.c', 'rig.c', 'sample.c', 'selftest.c', 'sequences.c', 'suite.c',
  'gemm_case.c', 'gemm_cases.c', 'gemm_field.c', 'gemm_invariance.c', 'gemm_live_rows.c', 'gemm_sequences.c',
  'attention_case.c', 'attention_cases.c', 'attention_data.c', 'attention_field.c', 'attention_indices.c',
  'attention_bounds.c', 'attention_invariance.c', 'attention_kinds.c', 'attention_list.c',
  'attention_scratch.c', 'attention_yields.c',
  'convert_cases.c', 'quant_case.c', 'quant_cases.c', 'quant_data.c', 'quant_field.c', 'quant_invariance.c',
  'quant_bounds.c', 'quant_live_rows.c', 'quant_sequences.c', 'routing_cases.c',
  'block_cases.c',
  'rows_case.c', 'rows_cases.c', 'rows_sequences.c',
  'append_cases.c', 'decode_cases.c', 'shuttle_cases.c', 'delta_cases.c',
  'blas_cases.c', 'dense_cases.c', 'gated_cases.c', 'glue_case.c', 'glue_cases.c', 'glue_sequences.c',
  dependencies: kernels_dep)
harness_dep = declare_dependency(link_with: harness_lib, dependencies: kernels_dep)

kernel_harness = executable('kernel_harness', 'main.c', dependencies: harness_dep)
test('kernels, every setting', kernel_harness, args: '--quick', suite: 'kernels', timeout: 900)
if get_option('b_sanitize') == 'none'
  test('kernels, every case', kernel_harness, args: '--fallbacks', suite: 'kernels', timeout: 900, priority: 1)
endif
