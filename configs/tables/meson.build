# Copied, so that a build tree runs wherever it is moved.
table_files = []
foreach name : table_names
  table_files += import('fs').copyfile(name + '.json',
    install: true, install_dir: get_option('libdir') / 'kiln' / 'tables')
endforeach
