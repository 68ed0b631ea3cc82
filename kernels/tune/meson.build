tune_lib = static_library('tune',
  'arguments.c', 'candidates.c', 'choose.c', 'claim.c', 'command.c', 'described.c', 'device_tester.c', 'emit.c',
  'emit_file.c', 'estimate.c', 'evidence.c', 'judge.c', 'lab.c', 'lab_steps.c', 'ladder.c',
  'progress.c', 'records.c', 'records_take.c', 'region.c', 'report.c', 'resize.c', 'search.c', 'start.c',
  'store.c', 'supervise.c', 'unit.c',
  dependencies: kernels_dep)
tune_dep = declare_dependency(link_with: tune_lib, dependencies: kernels_dep)
