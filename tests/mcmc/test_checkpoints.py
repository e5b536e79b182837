"""Killed chains go on to the draws of an unbroken run, and other runs' files are refused."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayescore
from bayescore import evidence, mcmc
from bayescore._core.checkpoint_file import Checkpoint
from bayescore.mcmc import _checkpoints, _logbook
from chain_cases import (
    RUNS,
    SHORT,
    X,
    Y,
    assert_resumes,
    assert_same_bits,
    bowl,
    files_at_kills,
    glm,
    jump,
    model,
    redraw,
)

pytestmark = pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")
SAVED = Path(__file__).parents[1] / "saved" / "chain-checkpoints"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


@pytest.mark.parametrize("name", RUNS)
def test_a_run_goes_on_from_any_commit_to_the_same_bits(name, path, monkeypatch):
    assert_resumes(partial(RUNS[name], random_state=1, n_jobs=1), path, monkeypatch, 23)


def test_threads_share_a_checkpoint(path, monkeypatch):
    # How many commits there are depends on how the threads take turns.
    run = partial(RUNS["slice"], random_state=1, n_jobs=2)
    expected, (trace, files) = run(), files_at_kills(run, path, monkeypatch, 23)
    assert_same_bits(trace, expected)
    for contents in files:
        path.write_bytes(contents)
        assert_same_bits(run(checkpoint=path), expected)


def test_the_evidence_by_tempering_keeps_its_chains(path):
    run = partial(evidence.tempered, glm(), n_temperatures=4, checkpoint=path, **SHORT)
    assert run().log_evidence == run().log_evidence


def test_resume_takes_a_checkpoint_and_carries_on_a_restored_trace(path, monkeypatch):
    start = partial(mcmc.nuts, glm(), n_warmup=30, n_chains=2, random_state=0)
    start(n_draws=5, checkpoint=path)
    earlier = start(n_draws=5, checkpoint=path)
    path.unlink()
    more = partial(mcmc.resume, earlier, glm(), n_draws=20, n_jobs=1)
    assert_resumes(more, path, monkeypatch, 7)
    assert more().draws.tobytes() == start(n_draws=25).draws.tobytes()
    with pytest.raises(ValueError, match="trace was"):
        mcmc.resume(start(n_draws=6), glm(), n_draws=20, checkpoint=path)


def test_a_run_with_no_seed_keeps_the_one_that_it_drew(path, monkeypatch):
    expected, files = files_at_kills(RUNS["joint"], path, monkeypatch, 90)
    for contents in files:
        path.write_bytes(contents)
        assert_same_bits(RUNS["joint"](checkpoint=path), expected)
    path.unlink()
    assert not np.array_equal(RUNS["joint"](checkpoint=path).draws, expected.draws)


def test_no_work_is_done_twice_and_no_draw_written_twice(path, monkeypatch):
    calls, written, put = [], [], Checkpoint.put

    def density(x):
        calls.append(1)
        return -x @ x

    def watched(self, name, value):
        written.append(value[0].shape[1] if "/draws/" in name else 0)
        return put(self, name, value)

    run = partial(mcmc.metropolis, density, [1, 2], n_draws=400, n_warmup=400, n_chains=1)
    run(random_state=0)
    whole = len(calls)
    monkeypatch.setattr(Checkpoint, "put", watched)
    _, files = files_at_kills(partial(run, random_state=0), path, monkeypatch, 100)
    assert sum(written) == 400
    assert len(calls) < 2.02 * whole
    costs = []
    for contents in files:
        path.write_bytes(contents)
        calls.clear()
        run(random_state=0, checkpoint=path)
        costs.append(len(calls))
    assert all(np.diff(costs[:-1]) < -90)  # a commit came every 100 steps
    assert costs[-1] < 5


KILLED = """
import os, signal, sys
from bayescore import mcmc
from bayescore._core import checkpoint_file, records
from bayescore.mcmc import _pace
import chain_cases

assert not {"sklearn", "dask", "distributed"} & set(sys.modules)
checkpoint_file.LEAST_WAIT = _pace.CALL_SECONDS = 0
append, left = records._append, iter(range(120))

def torn(stream, name, body, places):
    if next(left, None) is None:
        stream.write(body[: len(body) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    append(stream, name, body, places)

records._append, os.fsync = torn, lambda handle: None
chain_cases.RUNS["gibbs"](random_state=1, n_jobs=1, checkpoint=sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
def test_a_process_killed_while_it_writes(path):
    paths = os.pathsep.join([str(SAVED.parents[1]), os.environ.get("PYTHONPATH", "")])
    ended = subprocess.run(
        [sys.executable, "-c", KILLED, path], env=os.environ | {"PYTHONPATH": paths}, check=False
    )
    assert ended.returncode == -signal.SIGKILL
    assert b"0/place" in path.read_bytes()
    run = partial(RUNS["gibbs"], random_state=1)
    assert_same_bits(run(checkpoint=path), run())


def changed(values, by=1e-13):
    return values + by * (np.arange(len(values)) == 5).reshape(-1, *[1] * (values.ndim - 1))


def prior(shift=0.0, **options):
    return mcmc.Target(bowl(), bowl(), lambda g, n: shift + g.normal(size=(n, 2)), **options)


def sloped(gain):
    return partial(mcmc.nuts, bowl(), [1, 2], gradient=lambda x: -gain * x, **SHORT)


def on(sampler, *given):
    return partial(sampler, *given, **SHORT)


OTHERS = [
    (RUNS["joint"], partial(RUNS["joint"], n_draws=16), "n_draws was 15, and is now 16"),
    (RUNS["joint"], partial(RUNS["joint"], scale=0.5), "scale was None"),
    (RUNS["joint"], RUNS["slice"], "sampler was"),
    (RUNS["joint"], lambda **k: RUNS["joint"](**k | {"random_state": 2}), "random_state was 1"),
    (on(mcmc.nuts, bowl(), [1, 2]), on(mcmc.nuts, bowl(), [1, 3]), "x0 was"),
    (on(mcmc.nuts, bowl(), [0, 0]), on(mcmc.nuts, bowl(1.001), [0, 0]), "another log density"),
    (on(mcmc.nuts, prior()), on(mcmc.nuts, prior(0.1)), "other starting points"),
    (on(mcmc.nuts, prior()), on(mcmc.nuts, prior(bounds=(-9, 9))), "other names, bounds"),
    (sloped(1.0), sloped(1.001), "another log density"),
    (RUNS["own proposal"], partial(RUNS["own proposal"], proposal=jump(2)), "another log density"),
    (RUNS["slice"], on(mcmc.slice_sampling, glm(1 - Y)), "log_density was"),
    (RUNS["nuts"], on(mcmc.nuts, model(y=changed(Y))), "log_density was"),
    (RUNS["nuts"], on(mcmc.nuts, model(x=changed(X, 0.01))), "another log density"),
    (RUNS["nuts"], on(mcmc.nuts, model(gain=3)), "another log density"),
    (on(mcmc.gibbs, model()), on(mcmc.gibbs, model(x=changed(X, 0.01))), "another log density"),
    (on(mcmc.gibbs, model()), on(mcmc.gibbs, model(gain=3)), "another log density"),
    (RUNS["own update"], partial(RUNS["own update"], updates=redraw(2)), "another log density"),
]


@pytest.mark.parametrize(("run", "other", "message"), OTHERS)
def test_another_run_is_refused_in_one_line_and_changes_nothing(
    run, other, message, path, monkeypatch
):
    _, files = files_at_kills(partial(run, random_state=1), path, monkeypatch, 40)
    for contents in files[0], files[-1]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=f"^Cannot use the checkpoint .*{message}.*$"):
            other(random_state=1, checkpoint=path)
        assert path.read_bytes() == contents


def test_damaged_later_and_foreign_files_are_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_logbook, "FORMAT_VERSION", 2)
        RUNS["slice"](checkpoint=path)
    whole = path.read_bytes()
    bayescore.save(RUNS["slice"](), path)
    for contents, message in [
        (path.read_bytes(), "some other kind of file"),
        (whole, "Upgrade bayescore"),
        (whole[:-9], "damaged"),
        (whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:], "damaged"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            RUNS["slice"](checkpoint=path)
        assert path.read_bytes() == contents


def test_a_later_releases_option_matches_at_its_default(path):
    def sampler(checkpoint, client=None, *, later=0.5): ...

    given = {"checkpoint": path, "client": None}
    with _checkpoints.opened(sampler, given) as first:
        pass
    with _checkpoints.opened(sampler, given | {"later": 0.5}) as second:
        assert second.random_state == first.random_state
    with pytest.raises(ValueError, match="later was not given"):
        _checkpoints.opened(sampler, given | {"later": 1.0}).__enter__()


def test_a_mistake_leaves_no_checkpoint(path):
    with pytest.raises(ValueError, match="thin"):
        RUNS["slice"](thin=0, checkpoint=path)
    with pytest.raises(MemoryError, match="Lower n_draws"):
        RUNS["slice"](n_draws=10**14, checkpoint=path)
    with pytest.raises(TypeError, match="checkpoint must be a file's path; got True"):
        RUNS["slice"](checkpoint=True)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("name", ["joint", "nuts", "gibbs"])
def test_checkpoints_of_format_1_go_on(name, path):
    """Each has one chain finished and the other in warm-up, from a seed that only it knows."""
    shutil.copy(SAVED / f"format1-{name}.checkpoint", path)
    expected = np.array(json.loads((SAVED / "format1-draws.json").read_text())[name])
    draws = RUNS[name](checkpoint=path).draws[:, :, :2]
    assert draws[0].tolist() == expected[0].tolist()
    # Another processor rounds otherwise, and a chain magnifies that.
    assert_allclose(draws[1, 0], expected[1, 0], rtol=1e-3)
