# Each folder adds its files, and any libraries that need compiler flags of their own.
kernels_sources = []
kernels_parts = []
kernels_deps = [wire_dep, threads_dep, math_dep, jansson_dep, cc.find_library('dl', required: false)]

subdir('core')
subdir('ops')
subdir('program')
subdir('table')
subdir('measure')
subdir('cpu')
subdir('gpu')

kernels_lib = static_library('kernels', kernels_sources, link_whole: kernels_parts, dependencies: kernels_deps)
kernels_dep = declare_dependency(link_with: kernels_lib, dependencies: kernels_deps)

subdir('tune')
subdir('inspect')
