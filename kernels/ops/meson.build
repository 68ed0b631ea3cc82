kernels_sources += files(
  'call.c', 'call_check.c', 'family.c', 'op.c', 'param.c', 'reference.c', 'scaled.c',
  'gemm.c', 'gemm_family.c', 'linear.c', 'product.c', 'product_lower.c', 'product_reference.c')
