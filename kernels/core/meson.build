kernels_sources += files('plan.c')
