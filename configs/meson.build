# Each is tables/NAME.json.
table_names = ['cpu', 'cpu-avx2', 'cpu-avx512', 'portable', 'sm_90']
subdir('tables')
