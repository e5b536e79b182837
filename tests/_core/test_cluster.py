"""Passes and jobs on a real cluster of worker processes."""

import operator
import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bayescore._core import dask_cluster, dask_sources
from bayescore._core.cluster import cluster_for, current_cluster, using
from bayescore._core.dask_parcel import rows_within
from bayescore._core.stored import as_stored
from bayescore._core.validation import check_finite
from bayescore._core.workers import Workers, blocks
from bayescore.io import read_table
from stored_cases import mapped

X = np.random.default_rng(0).normal(size=(60_000, 3))
BLOCKS = blocks(len(X), 3500)


def column_sums(rows, visit=lambda block: None):
    def statistics(block):
        visit(block)
        return rows[block].sum(axis=0)

    return Workers().scan(statistics, operator.add, BLOCKS, over=rows)


@pytest.fixture
def sent(monkeypatch):
    """The number of rows in each array that goes to a worker."""
    honest, lengths = dask_cluster._Workforce.send, []

    def send(self, array, lane):
        lengths.append(len(array))
        return honest(self, array, lane)

    monkeypatch.setattr(dask_cluster._Workforce, "send", send)
    monkeypatch.setattr(dask_sources, "_PIECE_BYTES", 2**18)
    return lengths


def test_workers_take_the_blocks_and_their_totals_are_merged_in_order(client):
    rows = X
    with using(client):
        seen = Workers().scan(lambda b: [(b, os.getpid())], operator.add, BLOCKS, over=rows)
        onto = current_cluster().fold(lambda b: [b], operator.add, [BLOCKS[:2]], (["first"],))
    assert [block for block, _ in seen] == BLOCKS
    assert {pid for _, pid in seen} <= set(client.run(os.getpid).values())
    assert onto == ["first", *BLOCKS[:2]]


def test_a_few_rows_in_memory_stay_here_as_does_everything_afterwards(client):
    with using(client):
        assert cluster_for(X[:100]) is None
        assert cluster_for({"rows": X}) is current_cluster()
    assert cluster_for(X) is None


def test_an_array_is_sent_once_unless_it_changes(client, sent):
    rows = X.copy()
    with using(client):
        totals = [column_sums(rows), column_sums(rows[:])]
        assert sent == [len(X)]
        rows[12_345, 1] += 1
        changed = column_sums(rows)
    assert_array_equal(totals, [column_sums(X)] * 2)
    assert_array_equal(changed, column_sums(rows))


def test_a_repeated_value_is_not_spelt_out(client, sent):
    ones, rows = np.broadcast_to(1.0, 10**12), X
    with using(client):
        assert Workers().scan(lambda b: ones[b].sum(), operator.add, BLOCKS, over=rows) == len(X)
    assert sent == []


def test_a_memory_map_goes_by_path(client, sent, tmp_path):
    rows = as_stored(mapped(tmp_path, X)[:, ::2])
    with using(client):
        total = column_sums(rows)
    assert_array_equal(total, column_sums(rows))
    assert sent == []


@pytest.mark.parametrize(
    ("fate", "when"),
    [("replaced", "before the job"), ("replaced", "between passes"), ("removed", "between passes")],
)
def test_a_file_that_workers_cannot_see_goes_in_pieces_once(client, sent, tmp_path, fate, when):
    rows, other = as_stored(mapped(tmp_path, X)), X.copy()
    other[1234] += 1
    with using(client):
        if when == "between passes":
            column_sums(rows)
        os.remove(rows.path)
        if fate == "replaced":
            np.save(rows.path, other)
        totals = [column_sums(rows), column_sums(rows)]
    assert_array_equal(totals, [column_sums(X)] * 2)
    assert sum(sent) == len(X)
    assert max(sent) < len(X) / 4


def test_a_table_goes_by_path_or_else_in_pieces(client, sent, tmp_path):
    pytest.importorskip("pandas").DataFrame(X, columns=list("abc")).to_parquet(
        tmp_path / "t.parquet"
    )
    with read_table(tmp_path / "t.parquet") as table, using(client):
        rows = table[["a", "b", "c"]]
        totals = [column_sums(rows)]
        assert sent == []
        for part in rows_within(rows):
            os.utime(part.path, (0, 0))  # as if the workers had another file of this name
        totals.append(column_sums(rows))
    assert_array_equal(totals, [column_sums(X)] * 2)
    assert sum(sent) == len(X)


def test_the_first_error_arrives_as_it_would_locally(client):
    rows = X.copy()
    rows[[31_000, 59_000], [2, 0]] = np.nan

    def visit(block):
        check_finite("X", rows[block], first=block.start)

    with using(client), pytest.raises(ValueError, match="NaN") as remote:
        column_sums(rows, visit)
    assert str(remote.value).startswith("X has NaN at row 31000, column 2.")
    assert "check_finite" in remote.value.__notes__[0]


def test_an_error_that_does_not_pickle_keeps_its_words(client):
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def fail(item):
        raise Awkward(item, 2)

    with using(client), pytest.raises(RuntimeError, match="Awkward: 1 and 2"):
        list(current_cluster().map(fail, [1]))


def test_jobs_come_back_in_order_and_take_their_items_as_needed(client, sent):
    taken, rows = [], X

    def items():
        for i in range(12):
            taken.append(i)
            yield i

    with using(client):
        results = current_cluster().map(lambda i: rows[i], items())
        first = next(results)
        assert len(taken) <= 4
        assert_array_equal([first, *results], X[:12])
    assert sent == [len(X)]


def test_a_job_may_change_its_item(client):
    with using(client):
        results = list(current_cluster().map(lambda item: operator.iadd(item, 1), [X] * 3))
    assert_array_equal(results, [X + 1] * 3)


def test_killed_workers_change_nothing(client, sent, tmp_path):
    """They hold partitions that Dask can remake, and arrays that must be sent again."""
    array = pytest.importorskip("dask.array")
    file, copy, deed = as_stored(mapped(tmp_path, X)), 2 * X, tmp_path / "killed"
    os.remove(file.path)
    pids = list(client.run(os.getpid).values())
    with using(client):
        spread = as_stored(array.from_array(X, chunks=(7000, 3)) * 3)

        def total(fatal):
            def statistics(block):
                if fatal and block.start > 30_000 and not deed.exists():
                    deed.touch()
                    for pid in sorted(pids, key=os.getpid().__eq__):
                        os.kill(pid, signal.SIGKILL)
                return (file[block] + copy[block] * spread[block]).sum(axis=0)

            return Workers().scan(statistics, operator.add, BLOCKS, over=spread)

        totals = [total(False), total(True), total(False)]
    client.wait_for_workers(2, timeout=120)
    assert not set(pids) & set(client.run(os.getpid).values())
    assert sum(sent) > 2 * len(X)
    assert_array_equal(totals, [column_sums(X + 2 * X * (3 * X))] * 3)
