project('kiln', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-DKILN_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', '-Wformat=2',
  language: 'c')

if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
endif

root_include = include_directories('.')

# Static dependencies let the binaries run on a machine that has only libc.
static_deps = get_option('static_deps')
threads_dep = dependency('threads')
math_dep = cc.find_library('m')

subdir('protocol')
if get_option('wheel')
  subdir('client')
  subdir_done()
endif

# An installed tree may be moved, so its parts find each other by relative paths.
prefix_from = {}
foreach folder : ['bindir', 'libdir']
  levels = []
  foreach level : get_option(folder).split('/')
    levels += '..'
  endforeach
  prefix_from += {folder: get_option(folder).startswith('/') ? get_option('prefix') : '/'.join(levels)}
endforeach
libdir_from_bindir = prefix_from['bindir'] / get_option('libdir')

jansson_dep = dependency('jansson', static: static_deps)
subdir('configs')
subdir('kernels')
subdir('server')
subdir('client')
subdir('manual')
subdir('systemd')
if get_option('tests')
  subdir('tests')
endif
