kernels_sources += files('program.c')
