kernels_sources += files(
  'backlog.c', 'cgroup.c', 'device.c', 'host.c', 'memory.c', 'openblas.c', 'pool.c', 'queue.c', 'shuttle.c',
  'gemm/divide.c', 'gemm/tile.c', 'gemm/variants.c')

# Written once on simd/vector.h and compiled once per instruction set.
cpu_isa_sources = files(
  'gemm/axpy.c', 'gemm/combine.c', 'gemm/dot.c', 'gemm/finish.c', 'gemm/isa.c', 'gemm/pack.c')

kernels_sources += files('attention/divide.c', 'attention/indices.c', 'attention/tile.c', 'attention/variants.c')
cpu_isa_sources += files(
  'attention/bunch.c', 'attention/finish.c', 'attention/isa.c', 'attention/load.c', 'attention/narrow.c', 'attention/wide.c')

kernels_sources += files(
  'quant/convert.c', 'quant/packed.c', 'quant/product.c', 'quant/quantize.c', 'quant/routing.c', 'quant/stream.c',
  'quant/stretch.c', 'quant/variants.c')
cpu_isa_sources += files(
  'quant/encode.c', 'quant/expand.c', 'quant/experts.c', 'quant/integer.c', 'quant/isa.c', 'quant/row.c',
  'quant/split.c')

kernels_sources += files('quant/fixed.c', 'quant/unblock.c')
cpu_isa_sources += files('quant/block_expand.c', 'quant/block_fix.c', 'quant/block_multiply.c')

kernels_sources += files('blas/plain.c', 'blas/redirect.c', 'blas/variants.c')

kernels_sources += files('rows/variants.c')
cpu_isa_sources += files('rows/line.c', 'rows/moments.c', 'rows/pick.c')

kernels_sources += files('append/variants.c', 'decode/variants.c', 'delta/variants.c')
cpu_isa_sources += files('append/token.c', 'decode/tile.c', 'delta/tile.c')

kernels_sources += files('elementwise/integers.c', 'elementwise/variants.c')
cpu_isa_sources += files('elementwise/floats.c', 'elementwise/rope.c')

cpu_isa_flags = {'generic': []}
if host_machine.cpu_family() == 'x86_64'
  cpu_isa_flags += {
    'avx2': ['-DKILN_ISA_AVX2', '-mavx2', '-mfma', '-mf16c'],
    'avx512': ['-DKILN_ISA_AVX512', '-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mfma', '-mf16c'],
  }
endif

# A compiler that fused operations where it chose would make a row's bits depend on its position.
cpu_kernel_flags = ['-ffp-contract=off']
quick_compile_flags = []
if get_option('b_sanitize').contains('thread')
  quick_compile_flags = ['-O1', '-g1', '-DKILN_NO_UNROLLING']
elif get_option('b_sanitize').contains('address')
  # Unrolling the loops, tracking their temporaries and optimising them fully each about doubles the time to compile them.
  quick_compile_flags = ['-O1', '-g1', '-DKILN_NO_UNROLLING']
  cpu_kernel_flags += '-fno-sanitize-address-use-after-scope'
endif

# The fuzzers run only the generic kernels, so the others are compiled in the quickest way.
vector_flags = []
if get_option('fuzz')
  cpu_kernel_flags += '-fno-sanitize=fuzzer-no-link'
  vector_flags = ['-O0', '-g0', '-fno-sanitize=all']
endif

foreach isa, flags : cpu_isa_flags
  isa_args = flags + cpu_kernel_flags + (isa == 'generic' ? [] : vector_flags)
  kernels_parts += static_library('cpu_' + isa, cpu_isa_sources,
    c_args: quick_compile_flags + isa_args, include_directories: root_include)
  # Sanitized tests spend most of their time in this one, and it compiles quickly in any case.
  kernels_parts += static_library('cpu_outer_' + isa, 'gemm/outer.c', c_args: isa_args, include_directories: root_include)
endforeach

if 'avx512' in cpu_isa_flags
  kernels_parts += static_library('cpu_amx', 'attention/isa.c', 'attention/wide.c',
    c_args: cpu_isa_flags['avx512'] + ['-DKILN_ISA_AMX', '-mamx-tile', '-mamx-bf16'] + quick_compile_flags +
      cpu_kernel_flags + vector_flags,
    include_directories: root_include)
endif
