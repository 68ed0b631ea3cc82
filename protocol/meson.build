protocol_lib = static_library('protocol', 'dtype.c', 'error.c', include_directories: root_include, pic: true)
protocol_dep = declare_dependency(link_with: protocol_lib, include_directories: root_include)
