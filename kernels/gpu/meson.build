kernels_sources += files(
  'backend.c', 'code.c', 'cuda.c', 'gemm_steps.c', 'launch.c', 'queue.c',
  'hopper/gemm_variants.c', 'hopper/operands.c', 'portable/gemm_variants.c')

# Code objects are named OBJECT.TARGET.cubin, and the daemon loads them at run time.
portable_objects = {}
foreach name : ['gemm_dot', 'gemm_finish', 'gemm_fma', 'gemm_skinny', 'gemm_tiled']
  portable_objects += {name: 'portable' / name + '.cu'}
endforeach
hopper_objects = {
  'hopper_gemm_skinny': 'hopper/gemm_skinny.cu',
  'hopper_gemm_wide': 'hopper/gemm_wide.cu',
}

# One target serves a whole major version: sm_80 runs on sm_86 and sm_89.
cuda_targets = []
foreach target : get_option('gpu_targets')
  if target == 'all'
    cuda_targets += ['sm_80', 'sm_90', 'sm_100', 'sm_120']
  elif target.startswith('sm_') and target.substring(3).to_int() >= 80
    cuda_targets += target.substring(0, -1) + '0'
  else
    warning('kiln has no kernels for @0@: left out'.format(target))
  endif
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
      build_by_default: true, install: true, install_dir: get_option('libdir') / 'kiln' / 'objects')
  endforeach
endforeach
summary('GPU kernels', built_targets.length() > 0 ? ' '.join(built_targets) : 'none')
