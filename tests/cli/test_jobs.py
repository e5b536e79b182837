"""Comparisons, detections, long jobs, and what the commands say when something is wrong."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import bayescore
from bayescore.cli import _fit_job, _tables, main
from bayescore.linear import BayesianLinearRegression
from bayescore.signal import detect_periodic
from cli_cases import facts, frame, refusal, run, strict_json, succeed

pytestmark = pytest.mark.usefixtures("rows")

LINEAR = "fit linear t.csv --target y --output m.bayes"
MIXTURE = "fit gaussian-mixture t.csv --columns a,b --n-components 2 --n-init 1 --tol 0.1"


def test_compare_weighs_evidences_by_the_prior():
    logs = [
        facts(f"fit linear t.csv --target y --columns {name} --output {name}")["log_evidence"]
        for name in "ab"
    ]
    result = facts("compare a b --prior 0.3,0.7")
    expected = softmax(logs + np.log([0.3, 0.7]))
    assert_allclose([each["probability"] for each in result["models"]], expected)
    assert succeed("compare a b").splitlines()[1].startswith("ab"[np.argmax(logs)])
    succeed("fit linear t.csv --target c --columns a --output c")
    assert "different data" in refusal("compare a c")


def test_show_describes_columns_options_and_anything_saved():
    succeed(f"{LINEAR} --columns a,colour --no-standardize")
    text = succeed("show m.bayes")
    assert "colour (3 categories: blue, green, red)" in text
    assert "--no-standardize" in text
    fitted = facts("show m.bayes")["fitted"]
    assert (fitted["coef"], fitted["df"]) == (bayescore.load("m.bayes").coef_.tolist(), None)
    bayescore.save(bayescore.kernels.RBF(2.5), "kernel.bayes")
    assert "2.5" in succeed("show kernel.bayes")


def test_detect_searches_each_column(rows):
    output = frame("detect t.csv --columns a,b --max-harmonics 2 --trend mean")
    expected = detect_periodic(rows[["a", "b"]], max_harmonics=2, trend="mean")
    assert list(output["series"]) == ["a", "b"]
    assert_allclose(output["log_bayes_factor"], expected.log_bayes_factor)
    assert_allclose(output[["amplitude_1", "amplitude_2"]], expected.amplitudes)
    assert_allclose(output["period"], 12, atol=1)


@pytest.mark.filterwarnings("default")
def test_detect_searches_each_sequence_and_says_which_it_cannot(rows):
    rows = rows.assign(day=np.datetime64("2020-01-01") + 2 * np.arange(60))
    rows.loc[rows.run == "first", "a"] = 1.0
    rows.to_csv("t.csv", index=False)
    flags = "--columns a --times day --sequence run --max-harmonics 1 --json"
    status, output, error = run(f"detect t.csv {flags}")
    first, _, third = map(strict_json, output.splitlines())
    expected = detect_periodic(rows.a[42:].to_numpy(), times=2 * np.arange(18), max_harmonics=1)
    assert (status, first["frequency"], third["run"]) == (0, None, "third")
    assert third["frequency"] == pytest.approx(expected.frequency)
    assert "t.csv, line 2: column 'a' of t.csv is constant" in error


def test_a_checkpoint_serves_only_the_same_job():
    for name in ("first", "again"):
        succeed(f"{MIXTURE} --checkpoint job --output {name}")
    # No seed was given, so only the checkpoint can have made them the same.
    assert Path("first").read_bytes() == Path("again").read_bytes()
    assert "--n-init was 1" in refusal(f"{MIXTURE} --n-init 2 --checkpoint job --output other")


def test_a_scheduler_gives_the_local_fit(client):
    succeed(f"{MIXTURE} --random-state 0 --output here")
    succeed(f"{MIXTURE} --random-state 0 --output there --scheduler {client.scheduler.address}")
    assert_allclose(bayescore.load("there").means_, bayescore.load("here").means_, 1e-9)


def test_progress_is_shown_only_on_a_terminal_and_is_not_saved(monkeypatch):
    assert run(f"{LINEAR} --columns a")[2] == run("predict m.bayes t.csv")[2] == ""
    quiet = Path("m.bayes").read_bytes()
    for module in (_fit_job, _tables):
        monkeypatch.setattr(module, "on_terminal", lambda: True)
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    assert "reading" in run(f"{LINEAR} --columns a")[2]
    assert "predicting" in run("predict m.bayes t.csv")[2]
    assert Path("m.bayes").read_bytes() == quiet


def test_no_bar_is_drawn_among_rows_on_a_terminal(monkeypatch, capsys):
    succeed(f"{LINEAR} --columns a")
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    assert main(["predict", "m.bayes", "t.csv"]) == 0
    output, error = capsys.readouterr()
    assert (output.count("\n"), error) == (61, "")


def test_sigterm_removes_scratch_files_and_keeps_the_earlier_model(monkeypatch):
    def ended(*_, **__):
        assert list(Path("scratch").iterdir())
        assert callable(signal.getsignal(signal.SIGTERM))
        signal.raise_signal(signal.SIGTERM)

    os.mkdir("scratch")
    Path("m.bayes").write_text("earlier")
    monkeypatch.setattr(BayesianLinearRegression, "fit", lambda self, X, y: ended())
    assert run(f"{LINEAR} --columns a --scratch scratch") == (143, "", "")
    assert (list(Path("scratch").iterdir()), Path("m.bayes").read_text()) == ([], "earlier")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    ("words", "size", "place"),
    [
        ("fit linear t.csv --target y --columns a", 100, "scratch"),
        ("fit linear t.csv --target y --columns a", 1500, "earlier"),
        ("predict m.bayes t.csv", 100, "earlier"),
        ("predict m.bayes t.csv --format parquet", 100, "earlier"),
        ("predict m.bayes t.csv --json", 100, "earlier"),
    ],
)
def test_a_full_disk_is_one_line_and_leaves_the_earlier_output(words, size, place, largest_file):
    succeed(f"{LINEAR} --columns a")
    Path("earlier").write_text("earlier")
    before = sorted(os.listdir())
    with largest_file(size):
        message = refusal(f"{words} --output earlier --scratch .")
    assert place in message
    assert (sorted(os.listdir()), Path("earlier").read_text()) == (before, "earlier")


def test_a_job_may_start_with_its_streams_closed(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert main(f"{LINEAR} --columns a".split()) == 0
    sys.stdout.close()
    sys.stderr.close()
    assert list(bayescore.load("m.bayes").feature_names_in_) == ["a"]


def test_the_lists_of_commands_and_models_import_no_scikit_learn():
    code = """if True:
        import contextlib, sys
        from bayescore.cli import main
        for words in (["--help"], ["fit", "--help"]):
            with contextlib.suppress(SystemExit):
                main(words)
        sys.exit("sklearn" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "detect" in done.stdout
    assert "poisson-hmm" in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit sparse t.csv", "try sparse-gp"),
        ("fit linear t.csv --target label", "t.csv, line 2, column 'label'"),
        ("fit linear t.csv --target y --prior odd", "--prior, unless"),
        ("fit linear t.csv --target y --sample-weight a", "--sample-weight must not be negative"),
        ("fit linear t.csv --target y --checkpoint m.bayes", "would overwrite"),
        ("fit linear t.csv --target y --workers 0", "--workers must be at least 1"),
        ("fit linear t.csv --target y --tol 'open(1)'", "there is no class open"),
        ("fit gp t.csv --target y --kernel 'RBF().fit()'", "there is no kernel"),
        ("fit gp t.csv --target y --kernel 'RBF(size=1)'", "RBF takes length_scale, variance"),
        ("fit gp t.csv --target y --kernel 'RBF(columns=y)'", "'y', which is not among the inputs"),
        ("fit ppca t.csv --columns a,b --n-components 2", "less than the 2 columns"),
        ("fit ica t.csv --columns a,b --n-components 3", "with 60 rows and 2 columns"),
        ("fit glm t.csv --target m --columns a --trials 9", "--trials goes with --likelihood"),
        ("fit logistic t.csv --target y --columns a", "column 'y' of t.csv has fractions"),
        ("fit bernoulli-hmm t.csv --columns p,w", "got 2.0 at line 3, column 'w'"),
        ("fit gaussian-hmm t.csv --columns a --sequence colour", "comes back"),
        ("fit gaussian-hmm t.csv --columns a --states run --n-components 2", "names 3 states"),
        ("fit crf t.csv --target label --sequence run --sample-weight w", "line 3, column 'w'"),
        ("detect t.csv --max-harmonics 1", "'run' holds text"),
        ("detect t.csv --columns a --max-harmonics 0", "--max-harmonics must be"),
    ],
)
def test_errors_speak_of_flags_lines_and_columns(words, message):
    assert message in refusal(f"{words} --output m.bayes")
    assert not Path("m.bayes").exists()
