kernels_sources += files(
  'call.c', 'call_check.c', 'family.c', 'near_ops.c', 'op.c', 'param.c', 'reference.c', 'scaled.c',
  'gated_linear.c', 'gemm.c', 'gemm_family.c', 'linear.c', 'product.c', 'product_lower.c', 'product_reference.c')
kernels_sources += files(
  'attention.c', 'attention_adapt.c', 'attention_check.c', 'attention_dtypes.c', 'attention_family.c',
  'attention_keys.c', 'attention_lower.c', 'attention_ops.c', 'attention_probes.c', 'attention_reference.c',
  'mla_lower.c', 'softmax_reference.c')
kernels_sources += files(
  'append_family.c', 'attention_view.c', 'delta_family.c', 'delta_reference.c', 'delta_rule.c', 'kv_append.c')
kernels_sources += files('norm.c', 'reduce.c', 'rows.c', 'rows_family.c', 'sample.c', 'top_k.c')
kernels_sources += files(
  'elementwise.c', 'elementwise_family.c', 'elementwise_ops.c', 'elementwise_reference.c', 'embedding.c', 'rope.c',
  'rope_family.c', 'walk.c')

kernels_sources += files(
  'convert_family.c', 'convert_lower.c', 'dequantize.c', 'estimate.c', 'gemm_quant.c', 'grouped_gemm.c', 'moe.c',
  'moe_reference.c', 'quant_gemm_family.c', 'quant_probe.c', 'quant_product.c', 'quant_product_lower.c',
  'quant_product_reference.c', 'quantize.c', 'routing_family.c')
kernels_sources += files('expert_gemm.c', 'gather.c')
kernels_sources += files('decode_family.c', 'decode_reference.c', 'decode_step.c')
kernels_sources += files(
  'contraction.c', 'contraction_cost.c', 'contraction_product.c', 'contraction_spec.c', 'einsum.c', 'factorized_matmul.c',
  'factorized_reference.c', 'factorized_svd.c', 'gemm_multi.c', 'gemm_multi_family.c', 'gemm_multi_reference.c', 'numbers.c',
  'qkv_projection.c')

kernels_sources += files('block_data.c', 'unblock_family.c')
kernels_sources += files(
  'attention_specimens.c', 'glue_specimens.c', 'product_specimens.c', 'specimen.c', 'specimen_slice.c')
kernels_sources += files('blas_call.c', 'blas_family.c', 'blas_reference.c')
