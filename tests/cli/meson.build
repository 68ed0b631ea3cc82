# The tests here are pytest's, which scripts/run_tests.py starts.
executable('recode', 'recode.c', link_with: cli_operands_lib, dependencies: cli_deps)
