"""Equal numbers give equal bits, however they are held, and no input is changed."""

import copy
from functools import partial

import pytest

from properties.property_answers import answers, assert_same_bits, methods, takes
from properties.property_cases import CASES, brief_fit, each_case
from properties.property_layouts import LAYOUTS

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
