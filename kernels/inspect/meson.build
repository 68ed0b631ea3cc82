# `kiln kernels` and `kiln selftest` run this, so that the client links no kernel.
kiln_inspect = executable('kiln-inspect', 'main.c', 'resources.c', 'selftest.c', 'selftest_worker.c',
  dependencies: kernels_dep,
  install: true)
