# Copied, so that a build tree runs wherever it is moved.
foreach name : table_names
  if import('fs').exists(name + '.json')
    configure_file(input: name + '.json', output: '@PLAINNAME@', copy: true,
      install_dir: get_option('libdir') / 'kiln' / 'tables')
  endif
endforeach
