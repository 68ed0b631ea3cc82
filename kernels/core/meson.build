kernels_sources += files('device.c', 'name_list.c', 'overlap.c', 'plan.c', 'tensor.c', 'variant.c')
