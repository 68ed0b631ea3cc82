unit_paths = {'bindir': get_option('prefix') / get_option('bindir')}

# The two system units share one sandbox, and differ only in these words.
system_units = {
  'kilnd.service': {
    'comment': 'The daemon of a machine with one GPU. Clients find it without being told.',
    'title': '', 'config': 'kilnd', 'folder': 'kiln', 'device': ''},
  'kilnd@.service': {
    'comment': 'One daemon for each GPU, as in kilnd@cuda:1 or kilnd@hip:0. Clients set KILN_SOCKET=/run/kiln-cuda:1.',
    'title': ' on %i', 'config': '%i', 'folder': 'kiln-%i', 'device': ' --device %i'},
}
foreach name, words : system_units
  configure_file(input: 'kilnd.service.in', output: name, configuration: unit_paths + words,
    install_dir: 'lib/systemd/system')
endforeach
subdir('user')

install_data('kiln.sysusers', rename: 'kiln.conf', install_dir: 'lib/sysusers.d')
