project(
  'bayescore', 'c',
  meson_version: '>=1.10',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

# Meson has no wildcards. This lists the paths under a folder that match a pattern.
glob = [
  py, '-c',
  'import glob, sys; print(*sorted(glob.glob(sys.argv[2], root_dir=sys.argv[1], recursive=True)))',
]

package = meson.project_source_root() / 'src/bayescore'
caches = run_command(glob, package, '**/__pycache__', check: true).stdout().split()
install_subdir(
  'src/bayescore',
  install_dir: py.get_install_dir(),
  exclude_directories: ['_native'] + caches,
)

subdir('src/bayescore/_native')
