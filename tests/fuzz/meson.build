fuzz_deps = [server_dep, cli_deps]
kilnd_as_function = static_library('kilnd-main', kilnd_main,
  c_args: ['-Dmain=kilnd_main', '-Wno-missing-prototypes'], dependencies: server_dep)
fuzz_targets = static_library('fuzz-targets',
  'arrays.c', 'cells.c', 'config.c', 'control.c', 'control_seeds.c', 'job.c', 'job_seeds.c', 'mutation.c', 'program.c',
  'program_seeds.c', 'promises.c', 'ring.c', 'session.c', 'table.c', 'target.c',
  c_args: get_option('fuzz') ? '-fno-sanitize=fuzzer-no-link' : [], link_with: kilnd_as_function, dependencies: fuzz_deps)

properties = executable('properties', 'properties.c', link_with: [fuzz_targets, cli_operands_lib], dependencies: fuzz_deps)
foreach name : ['control', 'ring', 'job', 'program', 'table', 'npy', 'safetensors', 'gguf', 'cells', 'config']
  test(name + ' properties', properties, args: name, suite: 'fuzz', timeout: 300)
endforeach

libfuzzer_entry = static_library('libfuzzer-entry', 'libfuzzer.c', include_directories: root_include)
if get_option('fuzz')
  executable('fuzzer', objects: libfuzzer_entry.extract_all_objects(recursive: false),
    link_with: [fuzz_targets, cli_operands_lib], dependencies: fuzz_deps, link_args: '-fsanitize=fuzzer')
endif
