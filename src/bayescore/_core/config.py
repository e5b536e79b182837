"""What is installed, and which compiled code runs."""

import platform
from importlib.metadata import version

from threadpoolctl import threadpool_info

from bayescore import _native
from bayescore._core.workers import count_workers

__version__ = version("bayescore")


def show_config() -> None:
    """Print the versions, the processor build in use, the BLAS and the default thread count."""
    lines = {
        "bayescore": __version__,
        "native build": f"{_native.BUILD} (available: {', '.join(_native.AVAILABLE_BUILDS)})",
        "threads": count_workers(None),
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version(name) for name in ("numpy", "scipy", "scikit-learn")},
        "blas": ", ".join(
            f"{pool['internal_api']} {pool['version']} {pool.get('architecture', '')}".strip()
            for pool in threadpool_info()
            if pool["user_api"] == "blas"
        ),
    }
    for name, value in lines.items():
        print(f"{name:<14}{value}")
