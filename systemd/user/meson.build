# systemd looks here under /usr, /usr/local and ~/.local alike.
configure_file(input: 'kilnd.service.in', output: 'kilnd.service', configuration: unit_paths,
  install_dir: get_option('datadir') / 'systemd/user')
