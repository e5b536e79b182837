py.install_sources('__init__.py', '__main__.py', 'py.typed', subdir: 'bayescore')

packages = [
  '_core', 'batch', 'cli', 'datasets', 'decision', 'distributions', 'evidence', 'forecast',
  'generative', 'gp', 'graphical', 'hmm', 'inference', 'io', 'kernels', 'latent', 'likelihoods',
  'linalg', 'linear', 'mcmc', 'mixture', 'selection', 'signal', 'statespace',
]
foreach package : packages
  install_subdir(
    package,
    install_dir: py.get_install_dir() / 'bayescore',
    exclude_directories: ['__pycache__'],
  )
endforeach

subdir('_native')
