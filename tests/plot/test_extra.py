import sys

import pytest

from bayescore import plot


def test_without_matplotlib_one_line_says_how_to_install_it(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "matplotlib"]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=r"^This needs matplotlib.*\[plot\].*$"):
        plot.error_reject([[0.2, 0.8]])
