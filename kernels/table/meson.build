kernels_sources += files('engine.c', 'explain.c', 'forced.c', 'locate.c', 'reload.c', 'select.c', 'table.c', 'trial.c', 'verify.c')

# Relative to the executable, so that an installed tree may be moved.
data_from_bindir = get_option('libdir') / 'kiln'
foreach level : get_option('bindir').split('/')
  data_from_bindir = '..' / data_from_bindir
endforeach
if import('fs').is_absolute(get_option('bindir'))
  data_from_bindir = get_option('prefix') / get_option('libdir') / 'kiln'
endif
configure_file(output: 'install_paths.h', configuration: {'INSTALLED_DATA_DIR': '"@0@"'.format(data_from_bindir)})
