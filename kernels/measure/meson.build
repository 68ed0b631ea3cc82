kernels_sources += files('cell_format.c', 'cell_parse.c', 'cell_set.c', 'grid.c', 'model.c', 'text_file.c')
kernels_sources += files('check.c', 'digest.c', 'entrant.c', 'meter.c', 'pattern.c', 'roofline.c', 'timing.c', 'workload.c')
