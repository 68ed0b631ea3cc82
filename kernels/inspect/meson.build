# Commands that open a device or read its kernels run this, so that the client links no kernel.
kiln_inspect = executable('kiln-inspect', 'main.c', 'resources.c', 'selftest.c', 'selftest_worker.c',
  'doctor.c', 'vendor.c',
  'bench.c', 'bench_options.c', 'bench_plot.c', 'bench_print.c',
  dependencies: tune_dep,
  install: true)
