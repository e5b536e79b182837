import operator
import threading

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bayescore._core.workers import blocks, count_workers, workers


def blas_threads(_=None):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blocks_cover_the_range_once():
    assert blocks(10, 4, start=1) == [slice(1, 5), slice(5, 9), slice(9, 10)]
    assert blocks(0, 4) == []


def test_merging_keeps_the_order_when_a_later_block_ends_first():
    second_done = threading.Event()

    def statistics(letter):
        if letter == "a":
            assert second_done.wait(30)
        second_done.set()
        return letter

    with workers(2) as pool:
        assert pool.total(statistics, operator.add, "abcdef") == "abcdef"


def test_only_a_few_blocks_are_read_ahead():
    source = iter(range(1000))
    with workers(2) as pool:
        next(pool.map(str, source))
    assert next(source) == 3


def test_an_error_reaches_the_caller_and_no_thread_is_left():
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError), workers(3) as pool:
        pool.each(lambda item: 1 / item, [3, 2, 1, 0, 1])
    assert threading.active_count() == before


def test_blas_has_one_thread_until_the_last_user_leaves():
    with threadpool_limits(2):
        outside, first, second = blas_threads(), workers(2), workers(1)
        pool = first.__enter__()
        second.__enter__()
        assert list(pool.map(blas_threads, [0])) == [{1}]
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == outside


def test_the_default_is_every_core_but_one_inside_a_worker():
    assert count_workers(None) == count_workers(-1) == joblib.cpu_count()
    inside = joblib.Parallel(2, backend="threading")(
        joblib.delayed(count_workers)(None) for _ in "ab"
    )
    assert inside == [1, 1]


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2", True])
def test_an_unusable_thread_count_is_refused(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        count_workers(n_jobs)
