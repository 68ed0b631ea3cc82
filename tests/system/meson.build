kilnd_faulty = executable('kilnd_faulty', 'faulty.c', kilnd_main,
  dependencies: server_dep, link_args: '-Wl,--wrap=engine_open')

kilnd_rogue = executable('kilnd_rogue', 'rogue.c', kilnd_main,
  dependencies: server_dep, link_args: '-Wl,--wrap=engine_open')
if 'sm_90' in built_targets and nvcc.found()
  custom_target(input: 'rogue.cu', output: 'rogue.sm_90.cubin', build_by_default: true,
    command: [nvcc, nvcc_args, '-arch=sm_90', '@INPUT@', '-o', '@OUTPUT@'])
endif

system_tests = executable('system_tests',
  'fixture.c', 'kilnd.c', 'main.c', 'raw.c', 'test_attention.c', 'test_client.c', 'test_jobs.c', 'test_lifecycle.c', 'test_nng.c',
  'test_indices.c', 'test_refusals.c', 'test_scheduling.c', 'test_sharing.c', 'test_wire.c', checks_sources,
  'script.c', 'test_program_refusals.c', 'test_program_rewrites.c', 'test_programs.c',
  'test_access.c', 'test_field_cases.c',
  'llama.c', 'merging.c', 'test_merged_ops.c', 'test_merged_runs.c', 'test_stages.c',
  'test_eviction.c',
  'own.c', 'test_exhaustion.c', 'test_recovery.c', 'test_settings.c',
  'tenancy.c', 'test_reload.c', 'test_tenants.c', 'test_watch.c', 'test_weights.c',
  dependencies: [libkiln_dep, wire_dep, nng_dep, jansson_dep, check_dep])
test('system', system_tests, depends: [kilnd, kilnd_faulty, kilnd_rogue], suite: 'system', timeout: 900)

# For tests/python/test_host_steps.py.
shared_module('gated_lapack', 'gated_lapack.c', name_prefix: '', dependencies: cc.find_library('dl', required: false))
