kernels_sources += files('device.c', 'host_step.c', 'index_fault.c', 'library.c', 'name_list.c', 'overlap.c', 'plan.c', 'tensor.c', 'variant.c')
