kernels_sources += files('engine.c', 'explain.c', 'forced.c', 'load.c', 'locate.c', 'reload.c', 'select.c', 'table.c', 'trial.c', 'verify.c')

data_from_bindir = libdir_from_bindir / 'kiln'
configure_file(output: 'install_paths.h', configuration: {'INSTALLED_DATA_DIR': '"@0@"'.format(data_from_bindir)})
