"""Optional dependencies."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """Import an optional module, or say in one line how to install it.

    The advice gives a path, as the name bayescore on PyPI is not ours.
    """
    try:
        return import_module(module)
    except ImportError:
        raise ImportError(
            f"This needs {module.partition('.')[0]}: install the extra with "
            f'pip install "PATH[{extra}]", where PATH is bayescore\'s wheel or folder.'
        ) from None
