project(
  'bayescore', 'c',
  meson_version: '>=1.10',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

subdir('src/bayescore')
