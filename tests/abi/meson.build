# The pins are checked as they compile. The rest is pytest's, which scripts/run_tests.py starts.
executable('scenario', 'scenario.c', 'ring_layout.c', '0.1/headers.c',
  dependencies: [libkiln_dep, wire_dep.partial_dependency(compile_args: true, includes: true)],
  include_directories: root_include)
