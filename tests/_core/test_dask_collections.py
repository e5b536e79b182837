"""Dask arrays, data frames and series as stored rows, on a cluster and without one."""

import operator
import uuid

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bayescore._core import dask_sources
from bayescore._core.cluster import cluster_for, using
from bayescore._core.stored import as_stored
from bayescore._core.workers import Workers, blocks
from bayescore.inference._views import Kept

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


def test_columns_of_a_shuffled_frame_are_refused_until_it_is_persisted(place):
    frame = pd.DataFrame({"key": np.arange(60) % 7, "x": X[:60, 0], "y": X[:60, 0]})
    frame = dd.from_pandas(frame, npartitions=3)
    keys = dd.from_pandas(pd.DataFrame({"key": range(7)}), npartitions=2)
    frame = frame.merge(keys, on="key") if place == "cluster" else frame.set_index("key")
    inputs = as_stored(frame[["x"]])
    assert_array_equal(np.sort(inputs, axis=None), np.sort(X[:60, 0]))
    for targets in frame["y"], frame[["y"]], frame["y"].to_dask_array():
        with pytest.raises(ValueError, match=r"frame\.persist\(\)"):
            as_stored(targets)
    frame = frame.persist()
    assert_array_equal(np.ravel(as_stored(frame[["x"]])), as_stored(frame["y"]))
