"""Optional dependencies."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """Import an optional module, or say in one line how to install it."""
    try:
        return import_module(module)
    except ImportError:
        raise ImportError(
            f"This needs {module.partition('.')[0]}: in the bayescore folder, "
            f'run pip install ".[{extra}]".'
        ) from None
