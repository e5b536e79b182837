import pytest

from cli_cases import table


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """The rows of ``t.csv`` in a new working folder. ``new.csv`` has others, columns reversed."""
    monkeypatch.chdir(tmp_path)
    table(1).iloc[:, ::-1].to_csv("new.csv", index=False)
    table().to_csv("t.csv", index=False)
    return table()
