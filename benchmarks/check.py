"""Fail if a benchmark fails, or if a native entry point has none in time and peak memory.

It runs asv once in quick mode on the installed package, with small, generated data. Meanwhile it
runs the peak-memory benchmarks itself, and notes the native functions that they call.
"""

import inspect
import itertools
import os
import pkgutil
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).resolve().parent


def watch_native_code(called):
    """Make every native function and method add its name to ``called``. Return all the names.

    This must come before the rest of the package is imported.
    """
    from bayescore import _native

    names = set()

    def watched(name, function):
        def call(*args, **kwargs):
            called.add(name)
            return function(*args, **kwargs)

        names.add(name)
        return call

    def watch_class(name, kind):
        # Classes built for the stable ABI can be changed, unlike other compiled ones.
        for key, value in list(vars(kind).items()):
            if callable(value) and not key.startswith("_"):
                setattr(kind, key, watched(f"{name}.{key}", value))
        # Some classes take their arguments in __cinit__ alone.
        kind.__init__ = watched(name, vars(kind).get("__init__", lambda *_, **__: None))

    build = import_module(f"{_native.__name__}.{_native.BUILD}")
    for found in pkgutil.iter_modules(build.__path__):
        module = getattr(_native, found.name)
        for key, value in list(vars(module).items()):
            own = getattr(value, "__module__", "").endswith(f".{found.name}")
            if key.startswith("_") or not (callable(value) and own):
                continue
            if not inspect.isclass(value):
                setattr(module, key, watched(f"{found.name}.{key}", value))
            elif not issubclass(value, Exception):
                watch_class(f"{found.name}.{key}", value)
    return names


def measured_twice():
    """Each class of the suite, with its functions that are both a time_ and a peakmem_."""
    for found in pkgutil.iter_modules([HERE / "suite"]):
        module = import_module(f"suite.{found.name}")
        for _, group in inspect.getmembers(module, inspect.isclass):
            timed, weighed = (
                {value for key, value in vars(group).items() if key.startswith(prefix)}
                for prefix in ("time_", "peakmem_")
            )
            if group.__module__ == module.__name__ and timed & weighed:
                yield group, timed & weighed


def uncovered():
    """The names of all native entry points, and of those that no benchmark calls after set-up."""
    called, reached = set(), set()
    names = watch_native_code(called)
    for group, functions in measured_twice():
        params = getattr(group, "params", [])
        # As in asv, a flat list holds the values of one parameter.
        params = [params] if params and not isinstance(params[0], list | tuple) else params
        cached = (group().setup_cache(),) if hasattr(group, "setup_cache") else ()
        for values, function in itertools.product(itertools.product(*params), functions):
            instance, arguments = group(), cached + values
            getattr(instance, "setup", lambda *_: None)(*arguments)
            called.clear()
            function(instance, *arguments)
            reached |= called
            getattr(instance, "teardown", lambda *_: None)(*arguments)
    return names, names - reached


def main():
    os.environ.pop("BAYESCORE_DATA", None)
    os.environ.update(BAYESCORE_BENCH_SMALL="1", OPENBLAS_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), open("log", "w+") as log:
        # asv keeps its description of the machine in the home folder.
        options = {"cwd": HERE, "env": os.environ | {"HOME": folder}, "stdout": log, "stderr": log}
        asv = [sys.executable, "-m", "asv"]
        subprocess.run([*asv, "machine", "--yes"], check=True, **options)
        quick = [*asv, "run", "--python=same", "--quick", "--dry-run", "--show-stderr"]
        with subprocess.Popen(quick, **options) as run, warnings.catch_warnings(action="ignore"):
            names, missed = uncovered()
        log.seek(0)
        print(log.read() if run.returncode else "asv ran every benchmark.")
    print(f"{len(names - missed)} of {len(names)} native entry points have benchmarks.")
    for name in sorted(missed):
        print(f"No function that is both a time_ and a peakmem_ benchmark calls {name}.")
    return bool(run.returncode or missed or not names)


if __name__ == "__main__":
    sys.exit(main())
