check_dep = dependency('check', static: static_deps)

# In place of a test that cannot be built. Its last argument is the reason.
skip_test = find_program('sh')
skip_args = ['-c', 'echo "SKIP: $0"; exit 77']

subdir('unit')
subdir('kernels')
subdir('tune')
subdir('cpu')
subdir('gpu')
subdir('hip')
subdir('sim')
subdir('server')
subdir('system')
subdir('chaos')
subdir('cli')
subdir('fuzz')
subdir('abi')
subdir('bench')
