tune_tests = executable('tune_tests',
  'fixture.c', 'main.c', 'test_bits.c', 'test_files.c', 'test_rows.c', 'test_store.c', 'world.c',
  dependencies: [tune_dep, check_dep])
test('tune', tune_tests, suite: 'unit', timeout: 300)
