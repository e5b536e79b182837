"""Models that a release's ``fit`` saved, with what its ``predict`` and ``score`` made of them."""

import json
from pathlib import Path

import pytest

from cli_cases import facts, succeed

SAVED = Path(__file__).parents[1] / "saved" / "commands"


@pytest.mark.parametrize(
    "name",
    [
        "logistic",
        "glm",
        "gaussian-regression-hmm",
        "categorical-mixture",
        "crf",
        "bayesian-network",
    ],
)
def test_a_saved_schema_reads_a_table_as_it_did(name, monkeypatch):
    monkeypatch.chdir(SAVED)
    expected = json.loads(Path(f"format1-{name}.json").read_text())
    lines = succeed(f"predict format1-{name}.bayes rows.csv --json").splitlines()
    assert list(map(json.loads, lines)) == [pytest.approx(row) for row in expected["predict"]]
    scores = facts(f"score format1-{name}.bayes rows.csv")
    assert {key: scores[key] for key in expected["score"]} == pytest.approx(expected["score"])
