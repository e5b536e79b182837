import os
import resource
import signal
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from bayescore._core.cluster import connect
from bayescore._core.workers import Workers

# The test processes inherit this. Their BLAS threads would spin on each other's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A shell's background job ignores Ctrl-C, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

_DASK_SETTINGS = {
    # A worker's imports take seconds, so each is forked from a process that has made them.
    "distributed.worker.multiprocessing-method": "forkserver",
    # As if every restart were slow, which must not lose the worker.
    "distributed.deploy.lost-worker-timeout": "1ms",
}
_PRELOADED = ["distributed", "dask.array", "dask.dataframe"] + [
    f"bayescore.{name}"
    for name in ("_core.dask_collections", "gp", "hmm", "latent", "linear", "mcmc")
]


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("BAYESCORE_DATA")
    if not folder:
        pytest.skip("BAYESCORE_DATA is not set")
    return Path(folder)


@contextmanager
def _deadline(seconds):
    """A job waits for ever for workers that do not come back, which a test must not."""
    earlier = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("The Dask cluster hangs."))
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, earlier)


@pytest.fixture(scope="module")
def _cluster():
    """It ends with the module, as its threads would disturb tests that fork or count memory."""
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_DASK_SETTINGS))
        distributed.utils.get_mp_context().set_forkserver_preload(_PRELOADED)
        with _deadline(180):
            client = stack.enter_context(connect(n_workers=2))
        yield client


@pytest.fixture
def client(_cluster):
    """A client of two worker processes on loopback. It is not Dask's default client."""
    with _deadline(180):
        _cluster.wait_for_workers(2)
        yield _cluster


@pytest.fixture
def smooth():
    """120 noisy rows of a smooth function of two columns, and 15 new inputs."""
    generator = np.random.default_rng(0)
    X = generator.uniform(-2, 2, (120, 2))
    y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.1 * generator.normal(size=120)
    return X, y, generator.uniform(-2, 2, (15, 2))


@pytest.fixture
def finished_after_ctrl_c(monkeypatch):
    """Sends Ctrl-C when a spare thread begins a long job, and lists the jobs that still finish."""
    honest, finished, once = Workers.while_wanted, [], threading.Lock()

    def watched(self, pieces):
        for rows in honest(self, pieces):
            if threading.current_thread() is not threading.main_thread() and once.acquire(False):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            yield rows
        finished.append(True)

    monkeypatch.setattr(Workers, "while_wanted", watched)
    return finished


@pytest.fixture
def largest_file():
    """``with largest_file(size):`` makes a write past that size fail, as on a full disk."""

    @contextmanager
    def limited(size):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return limited
