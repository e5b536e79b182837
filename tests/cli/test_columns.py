"""Columns by name: text, ids, sequences, and what a saved model keeps of them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_absolute_error, r2_score

import bayescore
from bayescore.cli import _stream
from bayescore.generative import NaiveBayes
from bayescore.gp import GPRegressor
from bayescore.graphical import LinearChainCRF
from bayescore.hmm import CategoricalHMM, GaussianHMM
from bayescore.kernels import RBF, Linear, Spectrum
from bayescore.linear import BayesianGLM, BayesianLinearRegression
from cli_cases import LENGTHS, facts, frame, refusal, strict_json, succeed, table

pytestmark = pytest.mark.usefixtures("rows")

LINEAR = "fit linear t.csv --target y --output m.bayes"


def dummies(rows, **options):
    return pd.get_dummies(rows[["a", "colour"]], prefix_sep="=", dtype=float, **options)


@pytest.mark.parametrize("prior", ["ridge", "flat"])
def test_text_becomes_indicators_whatever_categories_the_new_rows_have(rows, prior):
    succeed(f"{LINEAR} --columns a,colour --prior {prior}")
    X = dummies(rows, drop_first=prior == "flat")
    expected = BayesianLinearRegression(prior=prior).fit(X, rows.y)
    assert list(bayescore.load("m.bayes").feature_names_in_) == list(X)
    red = rows.colour == "red"
    rows[red].rename(columns={"colour": " Colour"}).to_csv("red.csv", index=False)
    assert_allclose(frame("predict m.bayes red.csv")["mean"], expected.predict(X[red]), 1e-9)


def test_a_new_category_is_refused_or_else_an_even_mix(rows):
    succeed(f"{LINEAR} --columns a,colour")
    Path("odd.csv").write_text("a,colour\n1,red\n1,green\n1,blue\n1,pink\n")
    message = refusal("predict m.bayes odd.csv")
    assert "line 5, column 'colour': 'pink'" in message
    assert "--ignore-unknown" in message
    means = frame("predict m.bayes odd.csv --ignore-unknown")["mean"]
    assert means[3] == pytest.approx(means[:3].mean())


def test_the_schema_is_plain_data_in_a_fixed_form(rows):
    rows.assign(day="2020-02-03").to_csv("t.csv", index=False)
    flags = "--columns day,colour --id key --target label --no-standardize --sample-weight w"
    succeed(f"fit logistic t.csv {flags} --output m.bayes")
    category = {"kind": "category"}
    assert bayescore.load("m.bayes").table_schema_ == {
        "version": 1,
        "inputs": [
            {"name": "day", "encoding": "values", "kind": "date"},
            {"name": "colour", "encoding": "indicators", "categories": ["blue", "green", "red"]}
            | category,
        ],
        "covariates": [],
        "targets": [{"name": "label", "encoding": "text", "categories": ["no", "yes"]} | category],
        "sequence": None,
        "ids": ["key"],
        "per_row": {"sample_weight": "w"},
    }


def test_a_refit_in_python_forgets_the_exposure_of_the_first_fit(rows):
    succeed("fit glm t.csv --target m --columns a --exposure w --output m.bayes")
    model, X = bayescore.load("m.bayes"), rows[["a"]]
    with pytest.raises(ValueError, match="whole numbers"):
        model.fit(X, rows.y)
    assert model.table_schema_["per_row"] == {"exposure": "w"}
    bayescore.save(model.fit(X, rows.n), "m.bayes")
    assert_allclose(frame("predict m.bayes t.csv")["mean"], model.predict(X), 1e-9)
    assert "Give --target" in refusal("score m.bayes t.csv")


@pytest.mark.parametrize(
    "name", ["linear --target y", "gp --target y --no-optimize", "bernoulli-mixture"]
)
def test_rows_added_in_python_keep_the_schema(rows, name):
    succeed(f"fit {name} t.csv --columns p,colour --max-iter 20 --tol 1 --output m.bayes")
    model = bayescore.load("m.bayes")
    X = pd.get_dummies(rows, prefix_sep="=", dtype=float)[model.feature_names_in_]
    schema = model.table_schema_
    assert model.partial_fit(X, rows.y).table_schema_ == schema


def test_ids_reach_the_output_as_they_were_written(rows):
    succeed(f"{LINEAR} --id key,run --exclude colour,label")
    assert "key" not in bayescore.load("m.bayes").feature_names_in_
    output = frame("predict m.bayes t.csv")
    assert_array_equal(output[["key", "run"]], rows[["key", "run"]])
    rows.drop(columns="run").rename(columns={"y": "mean"}).to_parquet("t.parquet")
    assert list(frame("predict m.bayes t.parquet")) == ["key", "mean", "std"]
    succeed("predict m.bayes t.parquet --id key,mean --output out.parquet")
    written = pd.read_parquet("out.parquet")
    assert_array_equal(written[["key", "input_mean"]], rows[["key", "y"]])
    assert_allclose(written["mean"], output["mean"], 1e-12)
    lines = succeed("predict m.bayes t.csv --json").splitlines()
    assert [strict_json(line)["key"] for line in lines] == list(rows.key)


def test_a_model_without_names_takes_the_columns_in_order(rows):
    X = rows[["a", "b"]].to_numpy()
    bayescore.save(model := BayesianLinearRegression().fit(X, rows.y), "m.bayes")
    np.save("X.npy", X)
    assert "--columns" in refusal("predict m.bayes t.csv")
    for words in ("X.npy", "t.csv --columns a,b"):
        output = frame(f"predict m.bayes {words} --interval 0.8")
        expected = model.predict_distribution(X).interval(0.8)
        assert_allclose(output[["lower", "upper"]].T, expected, 1e-9)


def test_several_targets(rows):
    succeed("fit linear t.csv --target y,c --columns a,b --output m.bayes")
    X, Y = rows[["a", "b"]], rows[["y", "c"]]
    model = BayesianLinearRegression().fit(X, Y)
    assert_allclose(frame("predict m.bayes t.csv")[["mean_y", "mean_c"]], model.predict(X), 1e-9)
    assert facts("score m.bayes t.csv")["log_likelihood"] == pytest.approx(
        model.log_likelihood(X, Y)
    )


def test_the_exposure_of_the_fit_is_needed_again(rows):
    succeed("fit glm t.csv --target m --columns a --exposure w --output m.bayes")
    X = rows[["a"]]
    model = BayesianGLM().fit(X, rows.m, exposure=rows.w)
    assert_allclose(frame("predict m.bayes t.csv")["mean"], model.predict(X, exposure=rows.w), 1e-9)
    X.to_csv("a.csv", index=False)
    assert "--exposure w" in refusal("predict m.bayes a.csv")
    expected = model.predict(X, exposure=2.5)
    assert_allclose(frame("predict m.bayes a.csv --exposure 2.5")["mean"], expected, 1e-9)


def test_a_kernel_names_the_tables_columns(rows):
    kernel = "RBF(columns=a) + Linear(columns=[colour]) + Spectrum(1, columns=run)"
    flags = f'--columns a,colour,run --kernel "{kernel}" --no-optimize'
    succeed(f"fit gp t.csv --target y {flags} --output m.bayes")
    X = dummies(rows).assign(run=rows.run)
    kernel = RBF(columns=[0]) + Linear(columns=[1, 2, 3]) + Spectrum(1, columns=4)
    model = GPRegressor(kernel, optimize=False).fit(X, rows.y)
    rows.assign(run="fourth").to_csv("new.csv", index=False)
    expected = model.predict(X.assign(run="fourth"))
    assert_allclose(frame("predict m.bayes new.csv")["mean"], expected, 1e-9)


def test_naive_bayes_takes_text_gaps_and_unlabelled_rows(rows):
    rows.loc[::7, "label"], rows.loc[::5, "colour"] = None, None
    rows.to_csv("t.csv", index=False)
    flags = "--columns colour,m --distributions {poisson:[m]}"
    succeed(f"fit naive-bayes t.csv --target label {flags} --output m.bayes")
    X = rows[["colour", "m"]]
    model = NaiveBayes(distributions={"poisson": ["m"]}).fit(X, rows.label)
    bayescore.save(model, "python.bayes")
    for path in ("m.bayes", "python.bayes"):
        output = frame(f"predict {path} t.csv")
        assert_allclose(output["probability_yes"], model.predict_proba(X)[:, 1], 1e-9)
    assert "line 2, column 'label': the value is missing" in refusal("score m.bayes t.csv")


def test_a_tagger_takes_words_and_leaves_out_new_ones(rows):
    def items(rows):
        return [each[["colour", "a"]].to_dict("records") for _, each in rows.groupby("run")]

    flags = "--target label --sequence run"
    succeed(f"fit crf t.csv --columns colour,a {flags} --output m.bayes")
    labels = [list(each.label) for _, each in rows.groupby("run")]
    bayescore.save(model := LinearChainCRF().fit(items(rows), labels), "python.bayes")
    (new := rows.replace({"red": "pink"})).to_csv("new.csv", index=False)
    assert_array_equal(
        frame("predict m.bayes new.csv")["class"], np.hstack(model.predict(items(new)))
    )
    for path in ("m.bayes", "python.bayes"):
        total = facts(f"score {path} new.csv {flags}")["log_likelihood"]
        assert total == pytest.approx(model.log_likelihood(items(new), labels))


def test_a_network_answers_for_a_variable_from_the_columns_chosen(rows):
    flags = "--parents {label:[colour,p]} --target label"
    succeed(f"fit bayesian-network t.csv {flags} --output m.bayes")
    model = bayescore.load("m.bayes")
    for words, seen in (("", ["colour", "p"]), ("--columns p", ["p"])):
        output = frame(f"predict m.bayes t.csv {words}")
        assert_allclose(output.iloc[:, 1:], model.predict_proba(rows[seen], "label"), 1e-9)
    right = model.predict(rows, "label") == rows.label
    assert facts("score m.bayes t.csv")["accuracy"] == pytest.approx(right.mean())


def test_known_states_keep_their_names(rows):
    succeed("fit gaussian-hmm t.csv --columns a --states label --sequence run --output m.bayes")
    model = GaussianHMM(2).fit(rows[["a"]], 1 * (rows.label == "yes"), lengths=LENGTHS)
    states = np.array(["no", "yes"])[model.predict(rows[["a"]], lengths=LENGTHS)]
    assert_array_equal(frame("predict m.bayes t.csv")["state"], states)
    assert facts("score m.bayes t.csv")["accuracy"] == pytest.approx(np.mean(states == rows.label))
    rows[["a"]].to_csv("a.csv", index=False)
    assert '--sequence ""' in refusal("score m.bayes a.csv")
    total = facts('score m.bayes a.csv --sequence ""')["log_likelihood"]
    assert total == pytest.approx(model.log_likelihood(rows[["a"]]))


def test_fasta_records_are_sequences_of_letters():
    Path("dna.fa").write_text(">one\nAACGT\nTG\n>two\nGGNCA\n")
    codes, lengths = [0, 0, 1, 2, 3, 3, 2, 2, 2, np.nan, 1, 0], [7, 5]
    model = CategoricalHMM(2, random_state=0, n_init=1, tol=1).fit(codes, lengths=lengths)
    bayescore.save(model, "python.bayes")
    flags = "--n-components 2 --random-state 0 --n-init 1 --tol 1"
    succeed(f"fit categorical-hmm dna.fa {flags} --output m.bayes")
    for path in ("m.bayes", "python.bayes"):
        output = frame(f"predict {path} dna.fa")
        assert list(output["id"]) == ["one"] * 7 + ["two"] * 5
        assert_allclose(output.iloc[:, 2:], model.predict_proba(codes, lengths=lengths), 1e-9)


@pytest.mark.parametrize(
    "fit", [f"{LINEAR} --columns a", "fit gaussian-hmm t.csv --columns a --sequence run --states p"]
)
def test_blocks_change_no_result_and_cut_no_sequence(fit, monkeypatch):
    succeed(f"{fit} --id key --output m.bayes" + " --n-components 2" * ("hmm" in fit))
    whole, scores = frame("predict m.bayes new.csv"), facts("score m.bayes new.csv")
    monkeypatch.setattr(_stream, "BLOCK_ROWS", 7)
    pd.testing.assert_frame_equal(frame("predict m.bayes new.csv"), whole, rtol=1e-12)
    assert facts("score m.bayes new.csv") == pytest.approx(scores, rel=1e-12)


def test_weighted_scores_of_targets_far_from_zero(rows, monkeypatch):
    monkeypatch.setattr(_stream, "BLOCK_ROWS", 7)
    (rows := rows.assign(y=rows.y + 1.7e9)).to_csv("t.csv", index=False)
    succeed(f"{LINEAR} --columns a,b")
    model, scores = bayescore.load("m.bayes"), facts("score m.bayes t.csv --sample-weight w")
    repeated = rows.loc[rows.index.repeat(rows.w)]
    X, y = repeated[["a", "b"]], repeated.y
    assert scores["log_likelihood"] == pytest.approx(model.log_likelihood(X, y))
    assert scores["r2"] == pytest.approx(r2_score(y, model.predict(X)))
    assert scores["mae"] == pytest.approx(mean_absolute_error(y, model.predict(X)))


def test_an_error_in_a_later_block_names_its_line_and_keeps_the_old_output(monkeypatch):
    monkeypatch.setattr(_stream, "BLOCK_ROWS", 7)
    succeed("fit poisson-mixture t.csv --columns m,n --output m.bayes")
    (bad := table()).loc[40, "n"] = -3
    bad.to_csv("bad.csv", index=False)
    Path("out.csv").write_text("earlier")
    assert "-3.0 at line 42, column 'n'" in refusal("predict m.bayes bad.csv --output out.csv")
    assert Path("out.csv").read_text() == "earlier"


def test_option_values_from_text_and_from_files(rows):
    Path("means.json").write_text(json.dumps([[0], [2]]))
    np.save("covars.npy", [[1.0], [3.0]])
    flags = "--means-init @means.json --covars-init @covars.npy --fixed means,covars"
    succeed(f"fit gaussian-hmm t.csv --columns a --n-components 2 {flags} --output m.bayes")
    fitted = facts("show m.bayes")["fitted"]
    assert (fitted["means"], fitted["covars"]) == ([[0], [2]], [[1], [3]])
