# Debian's NNG has no pkg-config file, and its static library needs mbedTLS.
nng_dep = [cc.find_library('nng', has_headers: 'nng/nng.h', static: static_deps), threads_dep]
if static_deps
  foreach name : ['mbedtls', 'mbedx509', 'mbedcrypto']
    nng_dep += cc.find_library(name, static: true)
  endforeach
endif

server_deps = [
  kernels_dep,
  wire_dep,
  nng_dep,
  dependency(static_deps ? 'libuv-static' : 'libuv', static: static_deps),
  dependency('inih', static: static_deps),
  dependency('libxxhash', static: static_deps),
]

server_lib = static_library('server',
  'budget.c', 'census.c', 'config.c', 'config_change.c', 'config_file.c', 'config_section.c',
  'config_source.c', 'daemon.c', 'descriptors.c', 'janitor.c', 'log.c', 'mailbox.c', 'notify.c', 'reloader.c',
  'setting.c', 'socket_dir.c', 'tenant.c',
  'control/acceptor.c', 'control/buffer_requests.c', 'control/connection.c', 'control/copies_query.c',
  'control/endpoint.c', 'control/evict_requests.c', 'control/program_requests.c', 'control/queries.c',
  'control/request.c', 'control/table_requests.c', 'control/tenant_queries.c', 'control/watchdog.c',
  'control/weights_requests.c',
  'dispatch/books.c', 'dispatch/convoy.c', 'dispatch/decoder.c', 'dispatch/dispatcher.c', 'dispatch/loop.c', 'dispatch/errand.c',
  'dispatch/flight.c', 'dispatch/gathering.c', 'dispatch/lane.c', 'dispatch/mirror.c',
  'dispatch/plan_cache.c', 'dispatch/recipe.c', 'dispatch/runner.c', 'dispatch/scheduler.c',
  'dispatch/shares.c', 'dispatch/solo.c', 'dispatch/staging.c', 'dispatch/staging_run.c',
  'dispatch/verdict.c', 'dispatch/workspace.c',
  'memory/allocator.c', 'memory/buffer.c', 'memory/buffer_table.c', 'memory/quota.c',
  'merge/admission.c', 'merge/blueprint.c', 'merge/candidate.c', 'merge/crew.c', 'merge/member.c',
  'merge/pass.c', 'merge/pool.c', 'merge/role.c', 'merge/sequence.c', 'merge/stage.c', 'merge/stage_plan.c',
  'programs/loaded.c', 'programs/program_table.c',
  'recovery/crash.c', 'recovery/legacy.c', 'recovery/pulse.c', 'recovery/restart.c', 'recovery/roster.c',
  'recovery/sentry.c',
  'watch/address.c', 'watch/daemon_metrics.c', 'watch/health.c', 'watch/http.c', 'watch/ledger.c',
  'watch/metrics.c', 'watch/pages.c', 'watch/samples.c', 'watch/tenant_list.c', 'watch/tenant_metrics.c',
  'watch/trace_requests.c', 'watch/tracer.c', 'watch/viewer.c',
  'weights/batch.c', 'weights/binding.c', 'weights/catalog.c', 'weights/eviction.c', 'weights/names.c',
  'weights/piece_pool.c', 'weights/preload.c', 'weights/uploader.c',
  dependencies: server_deps)
server_dep = declare_dependency(link_with: server_lib, dependencies: server_deps)

kilnd_main = files('main.c')
kilnd = executable('kilnd', kilnd_main, dependencies: server_dep, install: true)

# The settings are a sample, so that installing again never overwrites the ones in use.
install_data('../configs/kilnd.conf', install_dir: get_option('datadir') / 'kiln')
