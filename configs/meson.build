# Each is tables/NAME.json.
table_names = ['cpu', 'cpu-avx2', 'cpu-avx512', 'portable', 'sm_80', 'sm_90', 'sm_100',
  'gfx90a', 'gfx942', 'gfx950', 'gfx110x', 'gfx1151', 'gfx115x', 'gfx120x', 'gfx1250']
subdir('tables')
subdir('presets')
