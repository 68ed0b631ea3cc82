# The wheel: the package, and inside it the libkiln that it loads.
packages = import('python').find_installation(pure: false).get_install_dir()

install_subdir('kiln',
  install_dir: packages,
  exclude_directories: ['__pycache__', 'generate/__pycache__', 'torch/__pycache__'])

# A plain .so would pass for an extension module, and tie the wheel to one Python.
shared_module('kiln',
  name_suffix: 'so.0',
  objects: libkiln_objects.extract_all_objects(recursive: false),
  link_with: wire_lib,
  dependencies: libkiln_parts,
  link_args: ['-Wl,--version-script=' + libkiln_map],
  install: true,
  install_dir: packages / 'kiln')
