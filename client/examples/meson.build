executable('gemm', 'gemm.c', dependencies: libkiln_dep)
executable('tenant', 'tenant.c', include_directories: root_include, dependencies: [libkiln_dep, math_dep])
executable('program', 'program.c', dependencies: libkiln_dep)
executable('merge', 'merge.c', include_directories: root_include,
  dependencies: [libkiln_dep, math_dep, jansson_dep])
