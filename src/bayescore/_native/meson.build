# Every .pyx here is a module. It is translated once, and compiled once for each processor build.
sources = run_command(glob, meson.current_source_dir(), '*.pyx', check: true).stdout().split()

cc = meson.get_compiler('c')
libm = cc.find_library('m', required: false)
home = 'bayescore/_native'

# NumPy ships its random distributions as a static library.
numpy = run_command(py, '-c', 'import numpy; print(numpy.__path__[0])', check: true).stdout().strip()
npyrandom = declare_dependency(
  compile_args: ['-I' + numpy / '_core/include'],
  dependencies: [
    cc.find_library('npyrandom', dirs: numpy / 'random/lib'),
    cc.find_library('npymath', dirs: numpy / '_core/lib'),
  ],
)

# Plain C11 forbids fused multiply-add unless it is asked for.
flags = cc.get_supported_arguments('-fno-math-errno', '-ffp-contract=fast')
builds = {'baseline': flags}
if (host_machine.cpu_family() == 'x86_64' and host_machine.system() != 'windows'
    and cc.get_id() in ['gcc', 'clang'])
  builds += {'avx2': flags + ['-mavx2', '-mfma']}
endif

cython = [py, '-m', 'cython', '-3']
if get_option('b_sanitize') == 'none'
  translate = cython
  checks = 'boundscheck=False,initializedcheck=False'
else
  # A sanitized build keeps Cython's checks too, and its reports name the lines of the .pyx.
  translate = [py, meson.project_source_root() / '.ci/checked_cython.py', '-3', '--line-directives']
  checks = 'boundscheck=True,initializedcheck=True,show_performance_hints=False'
endif
translate += [
  '--shared', 'bayescore._native._cyutility',
  '-I', meson.project_source_root() / 'src',
  '-X', 'wraparound=False,cdivision=True,' + checks,
  '--depfile',
]

# One copy of Cython's memoryview code serves every module, which shortens the build.
utility = custom_target(output: '_cyutility.c', command: cython + ['--generate-shared', '@OUTPUT@'])
py.extension_module('_cyutility', utility, limited_api: '3.11', install: true, subdir: home)
py.install_sources('__init__.py', subdir: home)

foreach source : sources
  module = import('fs').stem(source)
  translated = custom_target(
    input: source,
    output: module + '.c',
    depfile: module + '.c.dep',
    command: translate + ['@INPUT@', '-o', '@OUTPUT@'],
  )
  py.install_sources(module + '.pyi', subdir: home)
  if module == 'cpu'
    # It chooses between the builds, so it belongs to neither.
    py.extension_module(
      module, translated,
      c_args: 'avx2' in builds ? ['-DBAYESCORE_HAS_AVX2'] : [],
      limited_api: '3.11',
      install: true,
      subdir: home,
    )
    continue
  endif
  foreach build, arguments : builds
    py.extension_module(
      module, translated,
      c_args: arguments,
      dependencies: [npyrandom, libm],
      limited_api: '3.11',
      build_subdir: build,
      install: true,
      subdir: home / build,
    )
  endforeach
endforeach
