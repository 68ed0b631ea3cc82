test('fuzz', executable('job_mutator', 'mutator.c', 'job_fuzzer.c', dependencies: server_dep),
  suite: 'fuzz', timeout: 300)

# For coverage, configure with CC=clang CFLAGS=-fsanitize=fuzzer-no-link: see docs/protocol.md.
if cc.get_id() == 'clang'
  executable('job_fuzzer', 'job_fuzzer.c',
    dependencies: server_dep, link_args: '-fsanitize=fuzzer', build_by_default: false)
endif
