"""Tables and flags that could be misread without a word."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayescore
from bayescore._core import memory
from cli_cases import facts, frame, refusal, run, strict_json, succeed

pytestmark = pytest.mark.usefixtures("rows")

LINEAR = "fit linear t.csv --target y --output m.bayes"


def test_one_column_does_not_stand_for_two_that_differ_in_case(rows):
    rows.rename(columns={"b": "A"}).to_csv("t.csv", index=False)
    succeed(f"{LINEAR} --columns a,A")
    assert "both 'a' and 'A', and new.csv has only 'a'" in refusal("predict m.bayes new.csv")


def test_a_renamed_id_replaces_no_other(rows):
    succeed(f"{LINEAR} --columns a")
    rows.assign(mean=rows.m, input_mean=rows.n).to_csv("t.csv", index=False)
    output = frame("predict m.bayes t.csv --id mean,input_mean")
    assert_allclose(output[["input_input_mean", "input_mean"]], rows[["m", "n"]])


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("name", ["naive-bayes", "harmonic-classifier"])
def test_a_label_of_minus_one_is_not_dropped_in_silence(rows, name):
    rows.assign(sign=(rows.w - 2).mask(rows.index == 1)).to_csv("t.csv", index=False)
    fit = f"fit {name} t.csv --target sign --columns a --output m.bayes"
    _, output, error = run(f"{fit} --json")
    assert "20 rows with -1 in column 'sign' count as unlabelled" in error
    assert strict_json(output)["unlabelled"] == 21
    if name == "naive-bayes":
        summary = facts(f"{fit} --unlabeled-value none")
        assert (summary["classes"], summary["unlabelled"]) == ([-1, 0, 1], 1)


@pytest.mark.parametrize("name", ["logistic", "naive-bayes"])
def test_labels_too_long_for_a_float_are_not_rounded(rows, name):
    rows.assign(code=2**53 + 1 + 2 * rows.p).to_csv("t.csv", index=False)
    fit = f"fit {name} t.csv --target code --columns a --output m.bayes"
    assert "--categorical" in refusal(fit)
    assert facts(f"{fit} --categorical code")["classes"] == [str(2**53 + 1), str(2**53 + 3)]


def test_a_multinomial_model_counts_every_category(rows):
    succeed("fit multinomial-mixture t.csv --columns colour --n-init 1 --output m.bayes")
    shares = rows.colour.map(rows.colour.value_counts(normalize=True))
    assert_allclose(frame("predict m.bayes t.csv")["log_density"], np.log(shares))


def test_numbered_states_set_their_count(rows):
    succeed("fit gaussian-hmm t.csv --columns a --states p --output m.bayes")
    assert_allclose(bayescore.load("m.bayes").means_[:, 0], rows.groupby("p").a.mean())


@pytest.mark.parametrize(
    "words",
    [
        "gp t.csv --target y --columns a,colour --no-optimize --kernel RBF(columns=[{}])",
        "naive-bayes t.csv --target label --columns a,colour --distributions {{categorical:[{}]}}",
        "bayesian-network t.csv --columns p,colour --parents {{p:[{}]}}",
    ],
)
def test_options_name_columns_in_any_case(words):
    exact, loose = (facts(f"fit {words.format(n)} --output m.bayes") for n in ("colour", "COLOUR"))
    assert loose["log_evidence"] == exact["log_evidence"]


def test_a_sequence_too_long_for_memory_is_refused(monkeypatch):
    succeed("fit gaussian-hmm t.csv --columns a --states label --output m.bayes")
    monkeypatch.setattr(memory, "memory_limit", lambda: 900)
    assert "starts at t.csv, line 2 needs" in refusal("predict m.bayes t.csv")


@pytest.mark.filterwarnings("default")
def test_a_series_that_cannot_be_searched_gets_empty_cells(rows):
    rows.assign(b=1).to_csv("t.csv", index=False)
    assert succeed("detect t.csv --columns a,b --max-harmonics 1").endswith("\nb" + "," * 11 + "\n")


def test_compare_names_the_columns_that_differ():
    for names in ("a,b", "b,a"):
        succeed(f"fit gaussian-mixture t.csv --columns {names} --n-init 1 --output {names[0]}")
    assert "a has a, b; b has b, a" in refusal("compare a b")


def test_json_is_not_written_under_the_name_of_another_format():
    succeed(f"{LINEAR} --columns a")
    assert ".jsonl" in refusal("predict m.bayes t.csv --json --output out.json.gz")
    assert not Path("out.json.gz").exists()
