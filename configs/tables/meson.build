# Copied, so that a build tree runs wherever it is moved.
foreach name : table_names
  import('fs').copyfile(name + '.json',
    install: true, install_dir: get_option('libdir') / 'kiln' / 'tables')
endforeach
