chaos_test = executable('chaos_test',
  'actor.c', 'honest.c', 'ledger.c', 'main.c', 'storm.c', 'task.c', 'task_kinds.c', 'unruly.c',
  objects: system_tests.extract_objects('fixture.c', 'kilnd.c', 'llama.c', 'merging.c', 'raw.c', 'script.c', checks_sources),
  link_args: ['-Wl,--wrap=_ck_assert_failed', '-Wl,--wrap=_mark_point'],
  dependencies: [libkiln_dep, wire_dep, jansson_dep, check_dep, math_dep])
test('chaos', chaos_test, depends: [kilnd, table_files], suite: 'system', timeout: 600)
alias_target('chaos', chaos_test, kilnd, table_files, gpu_objects)
