"""``n_jobs`` changes no bit, on data that threads really share."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from bayescore._core.workers import Workers
from properties.property_answers import answers, assert_same_bits, methods
from properties.property_cases import CASES, each_case

# The other methods repeat these passes, or draw. Each family tests the threads of its samplers.
BY_ROWS = {"log_likelihood", "predict_proba", "transform", "decode", "smooth"}


@pytest.fixture
def n_shared(monkeypatch):
    """Counts the blocks and starts given to a pool. A side job, such as a digest, is neither."""
    submit, later, counts = ThreadPoolExecutor.submit, Workers.later, []

    def counted(self, *arguments):
        counts.append(1)
        return submit(self, *arguments)

    def aside(self, function):
        counts.append(-(self.count > 1))
        return later(self, function)

    monkeypatch.setattr(ThreadPoolExecutor, "submit", counted)
    monkeypatch.setattr(Workers, "later", aside)
    return lambda: sum(counts)


@each_case()
def test_threads_change_no_bit(name, n_shared):
    case = CASES[name]
    data = case.data(case.many)
    one, three = (case.briefly(data, n_jobs=n) for n in (1, 3))
    assert n_shared() > 0
    new = case.data(case.many_asked) if case.many_asked else data
    asked = BY_ROWS.intersection(methods(one))
    assert_same_bits(answers(three, new, asked), answers(one, new, asked))
