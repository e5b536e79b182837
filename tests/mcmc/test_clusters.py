"""Chains on Dask workers give the bits that they give here."""

import ctypes
import os
import threading
from functools import partial

import pytest
from scipy import LowLevelCallable

from bayescore import mcmc
from bayescore.mcmc import _course
from chain_cases import RUNS, assert_same_bits, bowl, files_at_kills

pytestmark = pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")


@pytest.mark.parametrize("name", RUNS)
def test_workers_give_the_same_bits(name, client):
    assert_same_bits(RUNS[name](random_state=1, client=client), RUNS[name](random_state=1))


def test_chains_move_between_processes_at_any_step(client, monkeypatch):
    monkeypatch.setattr(_course, "LEG_SECONDS", (0.0, 0.0))
    run = partial(RUNS["slice"], n_warmup=10, n_chains=3, random_state=1)
    assert_same_bits(run(client=client), run())


def test_a_checkpoint_passes_between_this_process_and_a_cluster(client, tmp_path, monkeypatch):
    run, path = partial(RUNS["slice"], n_warmup=4, random_state=1), tmp_path / "run.checkpoint"
    monkeypatch.setattr(_course, "LEG_SECONDS", (0.0, 0.0))
    expected = run()
    for first, second in (client, None), (None, client):
        path.unlink(missing_ok=True)
        _, files = files_at_kills(partial(run, client=first), path, monkeypatch, 5)
        path.write_bytes(files[len(files) // 2])
        assert_same_bits(run(checkpoint=path, client=second), expected)


def test_every_worker_is_used_and_a_killed_one_changes_nothing(client, tmp_path):
    home, plain, calls = os.getpid(), bowl(), []

    def density(x):
        calls.append(1)
        if os.getpid() != home and len(calls) == 300:
            (tmp_path / f"{os.getpid()}.pid").touch()
            try:
                (tmp_path / "killed").mkdir()
            except FileExistsError:
                return plain(x)
            os.kill(os.getpid(), 9)
        return plain(x)

    run = partial(mcmc.metropolis, x0=[1, 2], n_draws=300, n_warmup=100, random_state=0)
    trace = run(density, client=client)
    client.wait_for_workers(2, timeout=120)
    assert len(list(tmp_path.glob("*.pid"))) > 1
    assert len(calls) < 100
    assert_same_bits(trace, run(plain))


def test_what_cannot_be_sent_is_named(client):
    kind = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int, ctypes.POINTER(ctypes.c_double))
    lock = threading.Lock()
    for density in LowLevelCallable(kind(lambda n, x: -(x[0] ** 2))), lambda x: lock and -x @ x:
        with pytest.raises(TypeError, match=r"cannot be sent to Dask workers.*drop client="):
            mcmc.metropolis(density, [0.0], client=client)
    with pytest.raises(TypeError, match="client"):
        RUNS["slice"](client="localhost")


def test_an_error_on_a_worker_arrives_as_it_was_raised(client):
    with pytest.raises(ZeroDivisionError):
        mcmc.metropolis(lambda x: 0.0 if x[0] == 0 else 1 / 0, [0.0], client=client)
