import numpy as np
import pytest

from bayescore.io import read_table
from bayescore.io._tables import fasta, npy, parquet, text


@pytest.fixture(params=["one block", "many blocks"])
def _block_sizes(request, monkeypatch):
    """No result may depend on where the blocks end."""
    if request.param == "many blocks":
        monkeypatch.setattr(text, "BLOCK_CHARACTERS", 1)
        for module in (fasta, npy, parquet):
            monkeypatch.setattr(module, "BATCH_CELLS", 3)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def read(saved):
    """The columns of a file with this content."""

    def columns(content, **options):
        with read_table(saved(content), **options) as table:
            return np.asarray(table.codes(table.columns)).T

    return columns
