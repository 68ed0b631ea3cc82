checks_sources = files('checks.c')

# Beside the executable, so that the build tree can be moved.
shipped_config = import('fs').copyfile('../../configs/kilnd.conf')
server_tests = executable('server_tests',
  'main.c', 'test_allocator.c', 'test_census.c', 'test_config.c', 'test_crew.c', 'test_decoder.c', 'test_lane.c', 'test_ring.c', 'test_scheduler.c',
  'test_mirror.c', 'test_staging.c', 'test_tenants.c', 'test_watch.c', 'test_weights.c', 'simulation.c', 'test_gathering.c', 'test_group.c', checks_sources,
  link_args: '-Wl,--wrap=getgrnam',
  dependencies: [server_dep, check_dep])
test('server', server_tests, depends: shipped_config, suite: 'server', timeout: 300)
