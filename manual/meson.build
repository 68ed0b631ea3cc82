datadir = get_option('datadir')
mandir = get_option('mandir')
install_subdir('../docs', install_dir: datadir / 'doc/kiln', strip_directory: true)

if not meson.can_run_host_binaries()
  message('The man pages and completions are made from the programs\' help, which a cross build cannot run: left out')
  subdir_done()
endif

manual_places = {
  'kiln.1': mandir / 'man1',
  'kilnd.8': mandir / 'man8',
  'kilnd.conf.5': mandir / 'man5',
  'libkiln.3': mandir / 'man3',
  'kiln.bash': datadir / 'bash-completion/completions',
  '_kiln': datadir / 'zsh/site-functions',
  'kiln.fish': datadir / 'fish/vendor_completions.d',
  'kilnd.fish': datadir / 'fish/vendor_completions.d',
}
manual_names = []
manual_dirs = []
manual_sources = files('completion.py', 'help_text.py', 'man_pages.py',
  '../client/examples/gemm.c', '../client/include/kiln.h', '../configs/kilnd.conf')
foreach name, place : manual_places
  manual_names += name
  manual_dirs += place
  manual_sources += files(name + '.in')
endforeach

custom_target('manual', output: manual_names, depend_files: manual_sources,
  command: [find_program('python3'), '-B', files('generate.py'), kiln_command, kilnd, '@OUTDIR@'],
  install: true, install_dir: manual_dirs)
install_man('kiln-inspect.1')
install_symlink('kilnd.bash', pointing_to: 'kiln.bash', install_dir: manual_places['kiln.bash'])
