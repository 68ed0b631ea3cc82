kernels_sources += files('fuse.c', 'fuse_rules.c', 'program.c', 'recording.c', 'zero.c')
kernels_sources += files('form.c', 'form_decode.c', 'form_strip.c', 'form_transfers.c', 'form_uses.c')
