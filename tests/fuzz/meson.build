foreach name, driver : {'job': 'mutator.c', 'program': 'program_mutator.c'}
  entry = [name + '_fuzzer.c', 'promises.c']
  test(name + ' fuzz', executable(name + '_mutator', driver, 'mutation.c', entry, dependencies: server_dep),
    suite: 'fuzz', timeout: 300)

  # For coverage, configure with CC=clang CFLAGS=-fsanitize=fuzzer-no-link: see docs/protocol.md.
  if cc.get_id() == 'clang'
    executable(name + '_fuzzer', entry,
      dependencies: server_dep, link_args: '-fsanitize=fuzzer', build_by_default: false)
  endif
endforeach
