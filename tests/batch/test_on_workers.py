"""Each out-of-core estimator on worker processes, against its fit to arrays in this one."""

import numpy as np
import pytest
from sklearn.base import clone

from bayescore import batch
from bayescore._core.dask_cluster import Cluster
from bayescore.gp import SparseGPRegressor
from bayescore.hmm import CategoricalHMM, GaussianHMM
from bayescore.latent import PPCA, MixtureOfFactorAnalyzers
from bayescore.linear import BayesianGLM, BayesianLinearRegression, BayesianLogisticRegression
from bayescore.mixture import GaussianMixture
from bayescore.statespace import LinearGaussianSSM
from stored_cases import mapped

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N = 140_000
_generator = np.random.default_rng(0)
X = _generator.normal(size=(N, 3)) + 3 * (np.arange(N) // 50 % 2)[:, None]
Y = np.sin(X[:, 0]) + 0.3 * _generator.normal(size=N)
GAPPY = np.where(_generator.random((N, 1)) < 0.1, np.nan, X)
EM = {"n_init": 1, "max_iter": 2, "random_state": 0}


@pytest.fixture
def calls(monkeypatch):
    """Which of the cluster's methods were used."""
    used = set()

    def noted(method):
        return lambda *arguments: used.add(method.__name__) or method(*arguments)

    monkeypatch.setattr(Cluster, "fold", noted(Cluster.fold))
    monkeypatch.setattr(Cluster, "map", noted(Cluster.map))
    return used


def assert_same_bits(found, expected):
    for name, value in vars(expected).items():
        if name.endswith("_") and isinstance(value, np.ndarray | float | str):
            np.testing.assert_array_equal(getattr(found, name), value, err_msg=name)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SparseGPRegressor(n_active=4, optimize=False, random_state=0), (X, Y)),
        (BayesianLinearRegression(), (X, Y)),
        (BayesianGLM(prior_variance=1.0), (X[:70_000], np.floor(np.exp(Y[:70_000])))),
        (
            BayesianLogisticRegression(prior_variance=1.0),
            (X[:900], np.where(Y[:900] > 0, "yes", "no")),
        ),
        (GaussianMixture(2, **EM), (GAPPY[:70_000],)),
        (PPCA(1, n_init=1, max_iter=2), (X[:60_000],)),
        (MixtureOfFactorAnalyzers(2, n_factors=1, **EM), (X[:5000],)),
        (GaussianHMM(2, **EM), (X,)),
        (CategoricalHMM(2, **EM), ((X[:, :1] > 1.5).astype(int),)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_dask_arrays_fit_on_the_current_client(client, calls, model, data):
    spread = [da.from_array(rows, chunks=len(rows) // (3 - i) + 7) for i, rows in enumerate(data)]
    with client.as_current():
        found = clone(model).fit(*spread)
    assert calls == {"fold"}
    assert_same_bits(found, clone(model).fit(*data))


@pytest.mark.parametrize("on_disk", [False, True])
def test_arrays_and_memory_maps_fit_on_a_given_client(client, calls, tmp_path, on_disk):
    model, lengths = GaussianHMM(2, **EM), [100_000, *[400] * 100]
    rows = mapped(tmp_path, X) if on_disk else X
    found = batch.fit(clone(model), rows, client=client, lengths=lengths)
    assert calls == {"fold"}
    assert_same_bits(found, model.fit(X, lengths=lengths))


@pytest.mark.parametrize("kind", [GaussianHMM, GaussianMixture, LinearGaussianSSM])
def test_restarts_are_jobs(client, calls, kind):
    model = kind(2, n_init=3, max_iter=4)
    model.set_params(**({"random_state": 0} if "random_state" in model.get_params() else {}))
    found = batch.fit(clone(model), X[:300], client=client)
    assert calls == {"map"}
    assert_same_bits(found, model.fit(X[:300]))


def test_a_frame_keeps_its_names_and_a_gap_is_placed(client):
    frame = pd.DataFrame(X[:900], columns=["a", "b", "c"]).astype("Float64")
    local = BayesianLinearRegression().fit(frame[["a", "b"]], frame["c"])
    with client.as_current():
        rows = dd.from_pandas(frame, npartitions=3)
        model = BayesianLinearRegression().fit(
            rows[["a", "b"]], rows["c"].repartition(npartitions=2)
        )
        assert_same_bits(model, local)
        np.testing.assert_array_equal(
            model.predict(rows[["a", "b"]]), local.predict(frame[["a", "b"]])
        )
        frame.loc[765, "b"] = None
        rows = dd.from_pandas(frame, npartitions=3)
        with pytest.raises(ValueError, match="X has NaN at row 765, column 'b'"):
            model.fit(rows[["a", "b"]], rows["c"])


def test_a_fit_that_stopped_on_the_cluster_goes_on_without_it(client, monkeypatch, tmp_path):
    model, path = GaussianHMM(2, **EM | {"max_iter": 3}), tmp_path / "checkpoint"
    rows, honest, passes = da.from_array(X, chunks=60_000), Cluster.fold, []

    def fold(*arguments):
        passes.append(None)
        if len(passes) == 5:
            raise ConnectionError("lost")
        return honest(*arguments)

    monkeypatch.setattr(Cluster, "fold", fold)
    with pytest.raises(ConnectionError, match="lost"):
        batch.fit(clone(model), rows, client=client, checkpoint=path)
    assert path.exists()
    assert_same_bits(batch.fit(clone(model), rows, checkpoint=path), model.fit(X))
