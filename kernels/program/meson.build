kernels_sources += files('fuse.c', 'fuse_rules.c', 'program.c', 'recording.c', 'zero.c')
