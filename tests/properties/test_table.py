"""The table of cases is complete, so a new estimator fails here until it has a case."""

import inspect
import pkgutil
from importlib import import_module

import bayescore
from properties.property_cases import CASES, each_case
from properties.property_data import SPREAD


def test_every_public_class_with_fit_has_a_case():
    names = [each.name for each in pkgutil.iter_modules(bayescore.__path__) if each.name[0] != "_"]
    packages = [import_module(f"bayescore.{name}") for name in names]
    public = [getattr(each, name) for each in packages for name in getattr(each, "__all__", ())]
    estimators = {each for each in public if inspect.isclass(each) and hasattr(each, "fit")}
    assert estimators == {type(case.model) for case in CASES.values()}


@each_case()
def test_a_law_covers_every_real_valued_argument(name):
    law, data = CASES[name].law, CASES[name].data()
    real = {key for key, values in data.items() if (abs(values) > SPREAD / 2).any()}
    assert real == {*law.inputs, law.modelled} - {None}
    assert bool(law.exempt) == (not real)
