"""Dask arrays, data frames and series as stored rows, on a cluster and without one."""

import gc
import operator
import os
import signal
import time
import uuid
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from bayescore import batch
from bayescore._core import dask_sources
from bayescore._core.cluster import cluster_for, loaded, using
from bayescore._core.stored import as_stored
from bayescore._core.workers import Workers, blocks
from bayescore.generative import NaiveBayes
from bayescore.gp import GPRegressor
from bayescore.graphical import BayesianNetwork, LinearChainCRF
from bayescore.inference._views import Kept
from bayescore.linear import BayesianLinearRegression
from bayescore.statespace import LinearGaussianSSM

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")

X = np.random.default_rng(0).normal(size=(20_000, 3))


@pytest.fixture(params=["cluster", "none"])
def place(request):
    with using(request.getfixturevalue("client") if request.param == "cluster" else None):
        yield request.param


def gathered(rows, size=4000):
    """Every row, as a pass sees them."""
    parts = Workers().scan(lambda b: [rows[b]], operator.add, blocks(len(rows), size), over=rows)
    return np.concatenate(parts)


def test_an_array_with_unknown_and_empty_chunks_has_its_rows(place):
    keep = (X[:, 0] > 0) & (np.arange(len(X)) // 3000 % 3 != 0)
    rows = as_stored(da.from_array(X, chunks=(3000, 2))[da.from_array(keep, chunks=3000)])
    assert rows.shape == X[keep].shape
    assert (cluster_for(rows) is None) == (place == "none")
    assert_array_equal(gathered(rows), X[keep])
    assert_array_equal(rows[1400:3100], X[keep][1400:3100])
    assert_array_equal(rows[[5000, 3, -1, 3]], X[keep][[5000, 3, -1, 3]])


def test_a_frame_keeps_its_names_and_has_nan_for_what_is_missing(place):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3, 4], "Int64"),
            "flag": pd.array([True, False, None, True], "boolean"),
            "size": pd.array([0.5, 1.5, 2.5, None], "double[pyarrow]"),
        }
    )
    spread = dd.from_pandas(frame, npartitions=2)
    rows, counts = as_stored(spread), as_stored(spread["count"])
    assert rows.columns == ("count", "flag", "size")
    assert_array_equal(rows, [[1, 1, 0.5], [np.nan, 0, 1.5], [3, np.nan, 2.5], [4, 1, np.nan]])
    assert_array_equal(counts, [1, np.nan, 3, 4])


@pytest.mark.parametrize(
    "labels", [["a", "b", "long", "a"], [3, 1, 2**60 + 1, 3], [True, False, True, True]]
)
@pytest.mark.parametrize("categorical", [False, True])
def test_labels_keep_their_type(labels, categorical):
    series = pd.Series(labels, dtype="category" if categorical else None)
    rows = np.asarray(as_stored(dd.from_pandas(series, npartitions=2)))
    assert rows.dtype == np.array(labels).dtype
    assert rows.tolist() == labels


def test_masked_cells_are_missing():
    rows = as_stored(da.ma.masked_equal(da.arange(4, chunks=2), 2))
    assert_array_equal(rows, [0, 1, np.nan, 3])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.DataFrame({"x": [1, 2], "town": ["a", "b"]}), "Column 'town' must hold real numbers"),
        (pd.DataFrame({"day": pd.to_datetime(["2020", "2021"])}), "Column 'day' holds dates"),
        (pd.Series(["a", "b", "a", None]), "text has none at row 3"),
    ],
)
def test_what_is_no_number_is_named(values, message):
    with pytest.raises(ValueError, match=message):
        as_stored(dd.from_pandas(values, npartitions=2))


def test_each_partition_is_computed_once(place, tmp_path):
    def noted(chunk):
        (tmp_path / uuid.uuid4().hex).touch()
        return chunk

    array = da.from_array(X, chunks=(5000, 3)).map_blocks(noted, meta=X[:0])
    rows = as_stored(array - array.max(axis=0))
    again = as_stored(array - array.max(axis=0))
    for each in rows, again:
        assert_array_equal(gathered(each), X - X.max(axis=0))
    assert len(list(tmp_path.iterdir())) == 4


def test_other_partitions_and_far_reads_give_the_local_bits(client):
    def total(inputs, targets):
        def statistics(block):
            earlier = inputs[max(block.start - 2000, 0) : block.stop]
            return targets[block] @ inputs[block] + earlier.sum(axis=0)

        return Workers().scan(statistics, operator.add, blocks(len(X), 450), over=inputs)

    y = X[:, 0] ** 2
    with client.as_current():
        rows = as_stored(da.from_array(X, chunks=3100)), as_stored(da.from_array(y, chunks=7777))
    assert cluster_for(rows).client is client
    assert_array_equal(total(*rows), total(X, y))


def test_a_pass_that_skips_rows_asks_for_no_others(client, monkeypatch):
    monkeypatch.delattr(dask_sources.Partitions, "widen")
    with using(client):
        rows = as_stored(da.from_array(X, chunks=(2500, 3)))
        before = np.cumsum([0, *(X[:, 0] > 0).reshape(-1, 100).sum(axis=1)])
        kept = Kept(rows, lambda block: rows[block][:, 0] > 0, before, 100)
        assert_array_equal(gathered(kept, 2000), X[X[:, 0] > 0])


def test_a_shuffled_frame_is_refused_until_it_is_persisted(request, place):
    frame = pd.DataFrame({"key": np.arange(60) % 7, "x": X[:60, 0], "y": X[:60, 0]})
    frame = dd.from_pandas(frame, npartitions=2)
    keys = dd.from_pandas(pd.DataFrame({"key": range(7)}), npartitions=2)
    with request.getfixturevalue("client").as_current() if place == "cluster" else nullcontext():
        joined = frame.merge(keys, on="key")
        for values in joined[["x"]], joined["y"].to_dask_array(), frame.set_index("key")["y"]:
            for read in as_stored, loaded:
                with pytest.raises(ValueError, match=r"frame\.persist\(\)"):
                    read(values)
        joined = joined.persist()
    assert_array_equal(np.sort(loaded(joined["x"])), np.sort(X[:60, 0]))
    assert_array_equal(np.asarray(as_stored(joined))[:, 1], as_stored(joined["y"]))


FRAME = pd.DataFrame({"a": X[:40, 0] > 0, "b": X[:40, 1] > 0, "y": X[:40, 2] > 0}).astype(int)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "n_arguments"),
    [
        (GPRegressor(optimize=False), 2),
        (NaiveBayes(), 2),
        (LinearChainCRF(max_iter=2), 2),
        (BayesianNetwork(), 1),
        (LinearGaussianSSM(max_iter=1), 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_model_that_loads_its_rows_takes_a_frame_unless_it_is_shuffled(model, n_arguments):
    rows = dd.from_pandas(FRAME, npartitions=2).query("index > 3")
    local, lazy, shuffled = (
        [frame[["a", "b"]], frame["y"]][:n_arguments]
        for frame in (FRAME[4:], rows, rows.shuffle("a"))
    )
    found, expected = clone(model).fit(*lazy), clone(model).fit(*local)
    assert list(found.feature_names_in_) == ["a", "b"]
    assert found.log_likelihood(*lazy) == expected.log_likelihood(*local)
    for method in found.fit, found.score:
        with pytest.raises(ValueError, match="come from a shuffle"):
            method(*local[:-1], shuffled[-1])


@pytest.mark.parametrize("n_rows", [1000, 400])
def test_partitions_that_are_remade_differently_stop_the_job(client, tmp_path, n_rows):
    def fickle(chunk):
        return -chunk[:n_rows] if (tmp_path / "killed").exists() else chunk

    with using(client):
        rows = as_stored(da.from_array(X[:4000], chunks=(1000, 3)).map_blocks(fickle, meta=X[:0]))
        (tmp_path / "killed").touch()
        for pid in client.run(os.getpid).values():
            os.kill(pid, signal.SIGKILL)
        for read in lambda rows: gathered(rows, 1000), np.asarray:
            with pytest.raises(RuntimeError, match="came out differently"):
                read(rows)


def test_nothing_stays_on_the_cluster_after_a_fit_or_a_failure(client):
    def wait_until_empty(between):
        for _ in range(200):
            if not client.cluster.scheduler.tasks:
                return
            between()
            time.sleep(0.3)
        pytest.fail(f"The scheduler still has {list(client.cluster.scheduler.tasks)}.")

    model, rows = BayesianLinearRegression(), da.from_array(X, chunks=(9000, 3))
    broken = rows.map_blocks(lambda chunk: chunk[8999] * chunk, meta=X[:0])
    for bad, kind in (broken, IndexError), (rows * np.nan, ValueError):
        with pytest.raises(kind):
            batch.fit(model, bad, X[:, 0], client=client)
    wait_until_empty(gc.collect)  # errors lie in cycles
    gc.disable()
    try:
        with client.as_current():
            model.fit(rows, X[:, 0])
        batch.fit(model, rows, X[:, 0], client=client)
        wait_until_empty(lambda: None)
    finally:
        gc.enable()
