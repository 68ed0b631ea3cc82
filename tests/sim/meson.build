# The wave simulator: the portable kernels, compiled for the host once for each distinct tile header.
sim_libraries = []
if hip_targets.length() == 0 or host_machine.cpu_family() != 'x86_64'
  subdir_done()
endif

# Sanitizers cannot follow the fibers' stacks, and the simulator runs only where it was built.
sim_options = ['b_sanitize=none', 'b_coverage=false', 'optimization=3']
sim_runtime = static_library('sim_runtime',
  'runtime/banks.c', 'runtime/block.c', 'runtime/bytes.c', 'runtime/fiber.c', 'runtime/grid.c', 'runtime/matrix.c',
  c_args: ['-march=native', '-ffp-contract=fast', '-fcf-protection=none'],
  include_directories: root_include,
  gnu_symbol_visibility: 'hidden',
  override_options: sim_options,
  pic: true)

sim_compile = [hip_clang, '-x', 'c++', '-std=c++17', '-O2', '-march=native', '-fPIC', '-fvisibility=hidden',
  '-fno-exceptions', '-fno-strict-aliasing', '-Wall', '-Wextra', '-Wno-pass-failed', '-Wno-psabi',
  get_option('werror') ? ['-Werror'] : [], '-I', meson.project_source_root(), '-include', 'tests/sim/device/language.h',
  '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']
sim_bf16 = custom_target('bf16.o', input: 'device/bf16.cpp', output: 'bf16.o', depfile: 'bf16.d', command: sim_compile)

# As sim_model_of in sim.h, with the macros that clang defines for those targets.
sim_models = {
  'gfx90a': {'prefix': 'gfx90a', 'macros': ['-D__GFX9__', '-D__gfx90a__']},
  'gfx942': {'prefix': 'gfx942', 'macros': ['-D__GFX9__', '-D__gfx942__']},
  'gfx950': {'prefix': 'gfx950', 'macros': ['-D__GFX9__', '-D__gfx950__']},
  'gfx11': {'prefix': 'gfx11', 'macros': ['-D__GFX11__']},
  'gfx12': {'prefix': 'gfx120', 'macros': ['-D__GFX12__']},
  'gfx1250': {'prefix': 'gfx1250', 'macros': ['-D__GFX12__', '-D__gfx1250__']},
}
sim_sources = {'probes': {'probes': meson.current_source_dir() / 'device/probes.cpp'}}
foreach model, facts : sim_models
  sources = {}
  foreach target : hip_targets
    if target.startswith(facts['prefix'])
      foreach name, source : portable_objects + (target in large_tile_targets ? large_tile_objects : {})
        sources += {name: meson.project_source_root() / 'kernels/gpu' / source}
      endforeach
    endif
  endforeach
  sim_sources += sources == {} ? {} : {model: sources}
endforeach

foreach model, sources : sim_sources
  objects = [sim_bf16]
  foreach name, source : sources
    object = '@0@.@1@.o'.format(name, model)
    how = {'input': source, 'depfile': object + '.d',
      'command': [sim_compile, sim_models.get(model, {'macros': []})['macros']]}
    if objects_from != ''
      how = {'input': objects_from / 'tests/sim' / object, 'command': copy_object}
    endif
    objects += custom_target(object, output: object, kwargs: how)
  endforeach
  library = shared_library('kiln-sim.' + model, objects,
    link_whole: sim_runtime,
    link_args: '-Wl,-z,now',
    dependencies: [math_dep, threads_dep],
    override_options: sim_options)
  sim_libraries += model == 'probes' ? [] : [library]
endforeach

test('bank conflicts',
  executable('bank_conflicts', 'bank_conflicts.c', include_directories: root_include, dependencies: cc.find_library('dl', required: false)),
  args: sim_libraries, suite: 'sim', timeout: 300)
test('attention banks',
  executable('attention_banks', 'attention_banks.c', include_directories: root_include, dependencies: cc.find_library('dl', required: false)),
  args: sim_libraries, suite: 'sim', timeout: 300)
