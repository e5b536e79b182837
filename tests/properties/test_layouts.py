"""Equal numbers give equal bits, however they are held, and no input is changed."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest

from properties.property_answers import answers, assert_same_bits, methods, takes
from properties.property_cases import CASES, brief_fit, each_case


def integers(values):
    """Bytes where they are enough, as their differences and squares wrap round."""
    if np.isnan(values).any():
        return values
    return values.astype(np.uint8 if 0 <= values.min() <= values.max() < 256 else np.int32)


def strided(values):
    every_other = (slice(None, None, 2),) * values.ndim
    room = np.full([2 * size for size in values.shape], -7, values.dtype)
    room[every_other] = values
    return room[every_other]


def unaligned(values):
    moved = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    moved[...] = values
    assert not moved.flags.aligned
    return moved


def read_only(values):
    values.flags.writeable = False
    return values


def frame(values):
    """The index is not the rows' order, which must not matter."""
    kind = {1: pd.Series, 2: pd.DataFrame}.get(values.ndim)
    return kind(values, index=np.arange(len(values))[::-1]) if kind else values


LAYOUTS = {
    "float32": lambda values: values.astype(np.float32 if values.dtype == float else np.int16),
    "integers": integers,
    "big-endian": lambda values: values.astype(values.dtype.newbyteorder(">")),
    "Fortran order": np.asfortranarray,
    "strided": strided,
    "negative strides": lambda values: np.flip(np.flip(values).copy()),
    "unaligned": unaligned,
    "read-only": read_only,
    "lists": np.ndarray.tolist,
    "frames": frame,
}


# The variants of a class read their data alike.
ONE_A_CLASS = {type(case.model): name for name, case in reversed(CASES.items())}


@pytest.mark.parametrize("name", ONE_A_CLASS.values())
def test_dtypes_and_layouts_change_no_bit(name):
    case = CASES[name]
    fit = partial(case.briefly, optimize=False)  # a kernel's search reads nothing more
    model = fit(case.data())
    readers = [each for each in methods(model) if takes(getattr(model, each), "X")]
    expected = answers(model, plain := case.data(), readers)
    assert_same_bits(plain, case.data(), "was changed")
    # A sampler reads its data as the fit does, and takes longer than all the rest.
    quick = [each for each in readers if each != "sample_posterior"]
    quickly = answers(model, plain, quick)
    for layout, convert in LAYOUTS.items():
        data = {key: convert(values) for key, values in case.data().items()}
        before = copy.deepcopy(data)
        asked, wanted = (readers, expected) if layout == "strided" else (quick, quickly)
        assert_same_bits(answers(fit(data), data, asked), wanted, f"as {layout}")
        assert_same_bits(data, before, f"was changed, as {layout}")


@each_case()
def test_a_model_keeps_no_view_of_its_inputs(name):
    case = CASES[name]
    model = case.briefly(data := case.data())
    for values in data.values():
        values[...] = 1
    new = case.data(seed=1)
    assert_same_bits(answers(model, new), answers(brief_fit(name), new))
