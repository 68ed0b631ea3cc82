# A process finds the stand-in through LD_LIBRARY_PATH.
hip_stand_in = shared_library('amdhip64',
  'stand_in/device.c', 'stand_in/memory.c', 'stand_in/module.c', 'stand_in/save.c', 'stand_in/stream.c',
  soversion: '7',
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,--exclude-libs,ALL',
  dependencies: kernels_dep)
hip_stand_in_dir = meson.current_build_dir()
