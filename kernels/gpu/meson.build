kernels_sources += files(
  'backend.c', 'code.c', 'cuda.c', 'gemm_steps.c', 'graph.c', 'hip.c', 'launch.c', 'queue.c', 'symbols.c', 'variants.c',
  'amd/arch.c', 'amd/elf.c', 'amd/object.c',
  'hopper/gated_variants.c', 'hopper/gemm_variants.c', 'hopper/grid.c', 'hopper/multi_variants.c', 'hopper/operands.c', 'portable/gemm_variants.c',
  'portable/multi_variants.c', 'portable/shuttle_plan.c')

kernels_sources += files('attention/steps.c', 'hopper/attention_operands.c', 'hopper/attention_variants.c', 'portable/attention_variants.c')
kernels_sources += files('append/variants.c', 'decode/variants.c', 'delta/variants.c')
kernels_sources += files(
  'held.c', 'blas/child.c', 'blas/cut.c', 'blas/loader.c', 'blas/portable.c', 'blas/redirect.c', 'blas/vendor.c')
kernels_sources += files('blocks/variants.c', 'rows/variants.c')
kernels_sources += files('elementwise/variants.c')
kernels_sources += files('portable/convert_variants.c', 'portable/quant_variants.c', 'portable/routing_variants.c')
kernels_sources += files('hopper/blocks_variants.c', 'hopper/quant_host.c', 'hopper/quant_wide_variants.c', 'hopper/stream_variants.c')

# Code objects are named OBJECT.TARGET.cubin or .hsaco, and the daemon loads them at run time.
objects_install_dir = get_option('libdir') / 'kiln' / 'objects'

blas_probe = executable('kiln-blas-probe',
  'blas/probe.c', 'blas/vendor.c', 'amd/arch.c', 'cuda.c', 'hip.c', 'symbols.c', '../core/name_list.c',
  dependencies: [protocol_dep, cc.find_library('dl', required: false)],
  install: true, install_dir: objects_install_dir)

portable_objects = {}
foreach name : ['gemm_dot', 'gemm_finish', 'gemm_fma', 'gemm_multi', 'gemm_skinny', 'gemm_tiled', 'shuttle']
  portable_objects += {name: 'portable' / name + '.cu'}
endforeach
foreach name : ['block_lists', 'combine', 'prepare']
  portable_objects += {'attention_' + name: 'attention' / name + '.cu'}
endforeach
portable_objects += {'attention_flash': 'portable/attention_flash.cu'}
portable_objects += {
  'blas': 'blas/kernels.cu',
  'kv_append': 'append/append.cu',
  'blocks': 'blocks/blocks.cu',
  'decode': 'decode/decode.cu',
  'delta_chunked': 'delta/chunked.cu',
  'delta_recurrent': 'delta/recurrent.cu',
  'elementwise': 'elementwise/elementwise.cu',
}
portable_objects += {'rows': 'rows/rows.cu', 'pick': 'rows/pick.cu'}
foreach name : ['convert', 'quant_fma', 'quant_matrix', 'routing']
  portable_objects += {name: 'portable' / name + '.cu'}
endforeach
hopper_objects = {
  'hopper_attention': 'hopper/attention.cu',
  'hopper_blocks': 'hopper/blocks.cu',
  'hopper_gemm_gated': 'hopper/gemm_gated.cu',
  'hopper_gemm_multi': 'hopper/gemm_multi.cu',
  'hopper_gemm_skinny': 'hopper/gemm_skinny.cu',
  'hopper_gemm_wide': 'hopper/gemm_wide.cu',
  'hopper_quant_arranged': 'hopper/quant_arranged.cu',
  'hopper_quant_stream': 'hopper/quant_stream.cu',
  'hopper_quant_wide': 'hopper/quant_wide.cu',
}

# For the targets whose registers and LDS hold more than one such block at a time.
large_tile_objects = {'gemm_tiled_large': 'portable/gemm_tiled_large.cu'}
large_tile_targets = ['gfx950', 'gfx1100', 'gfx1101', 'gfx1151', 'gfx1200', 'gfx1201', 'gfx1250']

# The same as in amd/arch.c.
amd_targets = ['gfx90a', 'gfx942', 'gfx950', 'gfx1100', 'gfx1101', 'gfx1102', 'gfx1103',
  'gfx1150', 'gfx1151', 'gfx1152', 'gfx1153', 'gfx1200', 'gfx1201', 'gfx1250']
target_groups = {
  'all': ['sm_80', 'sm_90', 'sm_100', 'sm_120'] + amd_targets,
  # One for each tile header and register file.
  'representative': ['sm_80', 'sm_90', 'gfx90a', 'gfx942', 'gfx950', 'gfx1150', 'gfx1151', 'gfx1201', 'gfx1250'],
}

cuda_targets = []
hip_targets = []
foreach given : get_option('gpu_targets')
  foreach target : target_groups.get(given, [given.split(':')[0]])
    if target in amd_targets
      hip_targets += target in hip_targets ? [] : [target]
    elif target.startswith('sm_') and target.substring(3).to_int() >= 80
      # One target serves a whole major version: sm_80 runs on sm_86 and sm_89.
      cuda_targets += target.substring(0, -1) + '0'
    else
      warning('kiln has no kernels for @0@: left out. It knows @1@'.format(target, ', '.join(target_groups['all'])))
    endif
  endforeach
endforeach

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
if cuda_targets.length() > 0 and not nvcc.found()
  message('nvcc was not found: the NVIDIA kernels are left out')
  cuda_targets = []
endif

gpu_objects = []
built_targets = []
nvcc_args = ['-std=c++17', '-O3', '-cubin', '-I', meson.project_source_root()]
if get_option('werror')
  nvcc_args += ['-Werror', 'all-warnings']
endif
foreach target : cuda_targets
  if target in built_targets
    continue
  endif
  if target not in run_command(nvcc, '--list-gpu-code', check: false).stdout().split()
    message('this nvcc cannot build for @0@: its kernels are left out'.format(target))
    continue
  endif
  built_targets += target
  is_hopper = target == 'sm_90'
  code = target.substring(3) + (is_hopper ? 'a' : '')
  foreach name, source : portable_objects + (is_hopper ? hopper_objects : {})
    object = '@0@.@1@.cubin'.format(name, target)
    gpu_objects += custom_target(object, input: source, output: object, depfile: object + '.d',
      command: [nvcc, nvcc_args, '-gencode', 'arch=compute_@0@,code=sm_@0@'.format(code),
                '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'],
      build_by_default: true, install: true, install_dir: objects_install_dir)
  endforeach
endforeach

hip_clang = find_program('clang-22', 'clang', version: '>=22', required: false)
if hip_targets.length() > 0 and not (hip_clang.found() and find_program('ld.lld-22', 'ld.lld', required: false).found())
  message('clang-22 or lld-22 was not found: the AMD kernels are left out')
  hip_targets = []
endif

# No ROCm header or library is used. HIP 6 and 7 both load version 5. The resource gate judges occupancy.
hip_args = ['-x', 'hip', '-std=c++17', '-O3', '--offload-device-only', '--no-gpu-bundle-output', '-nogpulib',
  '-nogpuinc', '-mcode-object-version=5', '-Wall', '-Wextra', '-Wno-pass-failed',
  '-I', meson.project_source_root()]
if get_option('werror')
  hip_args += '-Werror'
endif
# The driver ignores -MD in a device-only build.
hip_depfile_args = ['-Xclang', '-dependency-file', '-Xclang', '@DEPFILE@', '-Xclang', '-MT', '-Xclang', '@OUTPUT@']
objects_from = get_option('objects_from')
copy_object = ['cp', '@INPUT@', '@OUTPUT@']
foreach target : hip_targets
  built_targets += target
  foreach name, source : portable_objects + (target in large_tile_targets ? large_tile_objects : {})
    object = '@0@.@1@.hsaco'.format(name, target)
    how = {'input': source, 'depfile': object + '.d',
      'command': [hip_clang, hip_args, '--offload-arch=' + target, hip_depfile_args, '@INPUT@', '-o', '@OUTPUT@']}
    if objects_from != ''
      how = {'input': objects_from / 'kernels/gpu' / object, 'command': copy_object}
    endif
    gpu_objects += custom_target(object, output: object, kwargs: how,
      build_by_default: true, install: true, install_dir: objects_install_dir, install_mode: 'rw-r--r--')
  endforeach
endforeach

summary('GPU kernels', built_targets.length() > 0 ? ' '.join(built_targets) : 'none')
