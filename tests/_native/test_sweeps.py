"""The passes over whole sequences refuse whatever would take them outside their arrays."""

import numpy as np
import pytest

from bayescore._native import chain, families

TABLE = np.ones((2, 2))


def gather(ends, picks):
    index = None if picks is None else np.array(picks, np.intp)
    tables = chain.Chain(np.ones(2), TABLE)
    return chain.Sweep(2, 3).gather(tables, TABLE, index, None, np.array(ends, np.intp), True)


@pytest.mark.parametrize(
    ("ends", "picks", "message"),
    [
        ([1, 5], [0] * 5, "fit the sweep"),
        ([2, 2, 3], [0] * 3, "must have rows"),
        ([-1, 2], [0] * 2, "must have rows"),
        ([], [], "does not fit"),
        ([2], [0, 1, 1], "does not fit"),
        ([2], [0, 2], "pick rows"),
        ([3, 6], [0, 0, 0, 0, -1, 0], "pick rows"),
        ([2], None, "no statistics"),
    ],
)
def test_gather_checks_its_sequences(ends, picks, message):
    with pytest.raises(ValueError, match=message):
        gather(ends, picks)


@pytest.mark.parametrize(
    ("n_states", "n_columns", "n_rows", "message"),
    [(5, 2, 2, "must match"), (2, 1, 2, "must match"), (2, 2, 3, "a state a row")],
)
def test_decode_checks_its_gaussians_and_its_path(n_states, n_columns, n_rows, message):
    lanes = families.Quadratic(np.ones((n_states, 3 * n_columns + 1)), n_columns, False).lanes
    tables, out = chain.Chain(np.ones(2), TABLE), np.empty(n_rows, np.intp)
    with pytest.raises(ValueError, match=message):
        chain.Sweep(2, 3).decode(tables, TABLE, None, lanes, np.array([2]), out)
