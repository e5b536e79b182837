import inspect
import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bayescore
from bayescore.cli import main
from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import Linear, Matern

FIT = ["fit", "sparse-gp", "train.csv", "--target", "y", "--output", "m.bayes"]


@pytest.fixture(autouse=True)
def _tables(tmp_path, monkeypatch, smooth):
    X, y, new = smooth
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"a": X[:, 0], "y": y, "b": X[:, 1], "w": 2}).to_csv("train.csv", index=False)
    pd.DataFrame({"id": "row", "b": new[:, 1], "a": new[:, 0]}).to_csv("new.csv", index=False)


def status(words):
    try:
        return main(words)
    except SystemExit as stop:
        return stop.code


@pytest.mark.parametrize(
    ("name", "estimator"), [("sparse-gp", SparseGPRegressor), ("gp", GPRegressor)]
)
def test_the_shell_gives_the_same_bits_as_python(name, estimator, smooth, capsys):
    X, y, new = smooth
    options = ["--sample-weight", "w", "--kernel", "Matern(nu=1.5) + linear", "--no-fit-intercept"]
    assert main(["fit", name, *FIT[2:], *options, "--random-state", "3"]) == 0
    assert "log evidence" in capsys.readouterr().out
    assert main(["predict", "m.bayes", "new.csv"]) == 0
    output = capsys.readouterr().out
    model = estimator(Matern(nu=1.5) + Linear(), fit_intercept=False, random_state=3)
    expected = model.fit(X, y, np.full(120, 2)).predict(new, return_std=True)
    assert output.startswith("mean,std\n")
    assert_array_equal(np.loadtxt(io.StringIO(output), delimiter=",", skiprows=1).T, expected)
    assert main(["predict", "m.bayes", "new.csv", "--output", "out.csv"]) == 0
    assert Path("out.csv").read_text() == output


@pytest.mark.parametrize("choice", [["--columns", "b,a"], ["--exclude", "w"]])
def test_inputs_are_chosen_by_name(choice):
    assert main([*FIT, *choice, "--n-active", "9", "--no-optimize"]) == 0
    model = bayescore.load("m.bayes")
    assert (sorted(model.feature_names_in_), model.n_active_) == (["a", "b"], 9)


def test_help_lists_every_option_of_the_estimator(capsys):
    assert status(["fit", "sparse-gp", "--help"]) == 0
    text = capsys.readouterr().out
    for name in set(inspect.signature(SparseGPRegressor).parameters) - {"inducing_points"}:
        assert f"--{name.replace('_', '-')}" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "required"),
        ([*FIT, "--n-active", "many"], "--n-active"),
        ([*FIT, "--columns", "a,y"], "besides the target"),
        ([*FIT, "--kernel", "print('hello')"], "no kernel print"),
        ([*FIT, "--kernel", "RBF(-1)"], "must be a positive"),
        ([*FIT, "--output", "train.csv"], "would overwrite an input"),
        ([*FIT, "--output", "nowhere/m"], "no folder nowhere"),
        ([*FIT, "--target", "z"], "no columns named 'z'"),
        (["predict", "absent", "new.csv"], "absent: No such file"),
        (["predict", "train.csv", "new.csv"], "not a bayescore model"),
    ],
)
def test_bad_input_gives_one_line_and_status_two(words, message, capsys):
    assert status(words) == 2
    output, error = capsys.readouterr()
    assert (output, error.count("\n")) == ("", 1)
    assert message in error
    assert not Path("m.bayes").exists()


@pytest.mark.filterwarnings("default")
def test_predict_says_when_empty_rows_shorten_the_output(capsys):
    main([*FIT, "--exclude", "w", "--no-optimize"])
    Path("gaps.csv").write_text("a,b\n1,2\n,\n3,4\n")
    assert main(["predict", "m.bayes", "gaps.csv"]) == 0
    assert "warning: gaps.csv has empty rows, first on line 3" in capsys.readouterr().err


def test_a_missing_extra_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert main(FIT) == 2
    assert 'pip install "PATH[batch]"' in capsys.readouterr().err


def test_standard_input_and_a_closed_pipe():
    main([*FIT, "--exclude", "w", "--no-optimize"])
    command = [sys.executable, "-m", "bayescore", "predict", "m.bayes", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        process.stdin.write(b"a,b\n" + b"0.5,1\n" * 50_000)
        process.stdin.close()
        assert process.stdout.readline() == b"mean,std\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_the_demo_predicts_held_out_weeks_with_honest_intervals(capsys):
    assert main(["demo", "--plot", "demo.SVG"]) == 0
    output, error = capsys.readouterr()
    assert error == ""
    picture = Path("demo.SVG").read_text()
    assert all(words in picture for words in ("256 active points", "state 2", "R-hat"))
    assert float(re.search(r"RMSE +([\d.]+)", output)[1]) < 0.45
    # Three binomial standard errors of 445 rows.
    assert abs(float(re.search(r"coverage +([\d.]+)", output)[1]) - 95) < 3.1
    assert "log evidence" in output
    assert re.search(r"states chosen +3", output)
    assert float(re.search(r"decoded +([\d.]+)", output)[1]) > 95
    mean, std = map(float, re.search(r"dose +(\S+) +(\S+)", output).groups())
    assert abs(mean - 150) < 3 * std < 75
    assert float(re.search(r"leaving out age: (\S+)", output)[1]) > 0


@pytest.mark.parametrize(
    ("path", "fault"),
    [
        ("absent/demo.png", "there is no folder absent"),
        (".", "it is a folder"),
        ("demo.txt", "ends in .png"),
        ("demo.png", "[plot]"),
    ],
)
def test_the_demo_refuses_a_picture_before_it_fits(capsys, monkeypatch, path, fault):
    if fault == "[plot]":
        monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert main(["demo", "--plot", path]) == 2
    output, error = capsys.readouterr()
    assert (output, error.count("\n")) == ("", 1)
    assert fault in error


def test_predict_refuses_what_is_not_a_fitted_model_of_tables(capsys):
    for saved, fault in [(Linear(), "does not read tables"), (GPRegressor(), "is not fitted")]:
        bayescore.save(saved, "m.bayes")
        assert main(["predict", "m.bayes", "new.csv"]) == 2
        assert f"holds a {type(saved).__name__}, which {fault}" in capsys.readouterr().err


def test_show_names_the_weights_and_their_errors(capsys):
    words = "fit linear train.csv --target y --columns b,a --prior flat --output m.bayes"
    assert status(words.split()) == status(["show", "m.bayes"]) == 0
    lines = re.findall(r"^(\(intercept\)|a|b) +(\S+) +(\S+)$", capsys.readouterr().out, re.M)
    table = pd.read_csv("train.csv")
    design = np.c_[np.ones(len(table)), table.b, table.a]
    weights, squares = np.linalg.lstsq(design, table.y)[:2]
    variances = np.linalg.inv(design.T @ design).diagonal() * squares / (len(table) - 3)
    assert [line[0] for line in lines] == ["(intercept)", "b", "a"]
    found = np.array(lines)[:, 1:].astype(float)
    np.testing.assert_allclose(found, np.c_[weights, variances**0.5], rtol=1e-3)


def test_a_spread_that_is_not_in_the_units_of_the_target_is_not_called_its_sd(capsys):
    y = np.random.default_rng(0).gamma(100, 50, 500)
    pd.DataFrame({"a": np.arange(500), "y": y}).to_csv("gamma.csv", index=False)
    assert (
        status(
            [
                "fit",
                "glm",
                "gamma.csv",
                "--target",
                "y",
                "--likelihood",
                "gamma",
                "--output",
                "m.bayes",
            ]
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert "noise sd" not in printed
    found = float(re.search(r"relative sd +(\S+)", printed)[1])
    assert found == pytest.approx(y.std() / y.mean(), rel=0.02)
