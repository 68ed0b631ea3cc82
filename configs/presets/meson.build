foreach name : ['attention', 'cpu', 'dense', 'gemm', 'glue', 'moe', 'ops', 'quant', 'quick', 'wide']
  import('fs').copyfile(name + '.cells',
    install: true, install_dir: get_option('libdir') / 'kiln' / 'presets')
endforeach
