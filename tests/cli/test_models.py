"""Every estimator from the shell, against the same estimator in Python."""

import inspect
import pkgutil
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import bayescore
from bayescore.cli._docstrings import describe
from bayescore.cli._models import GROUPS, MODELS
from cli_cases import LENGTHS, facts, frame, succeed, table

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# Each public class with a `fit` is in MODELS or here.
WITHOUT_COMMAND = {
    "graphical.GridMRF": "it learns from images, which are neither a table nor sequences",
    "decision.DecisionClassifier": "it wraps another estimator; one saved from Python predicts",
}
QUICK = {"n_init": 1, "max_iter": 3, "random_state": 0, "n_components": 2, "n_jobs": 1}
OPTIONS = {
    "dirichlet-process": {
        "n_draws": 8,
        "n_warmup": 8,
        "n_chains": 2,
        "n_averaged": 4,
        "n_particles": 8,
    },
    "sparse-gp": {"n_active": 8},
    "sparse-gp-classifier": {"n_active": 8},
    "bayesian-network": {"parents": {"q": ["p"]}},
}


def columns_of(name):
    if name in ("categorical-hmm", "structural-ssm"):
        return ["p"]
    if any(word in name for word in ("bernoulli", "boltzmann", "rbm", "network", "categorical")):
        return ["p", "q"]
    return ["m", "n"] if "poisson" in name or "multinomial" in name else ["a", "b", "c"]


class Case:
    """A model fitted by the command and by Python, with the new rows as each takes them."""

    def __init__(self, name, rows):
        estimator, new = MODELS[name].estimator, table(1)
        known = inspect.signature(estimator).parameters
        options = {key: QUICK[key] for key in QUICK if key in known} | OPTIONS.get(name, {})
        flags = " ".join(f'--{key.replace("_", "-")} "{value}"' for key, value in options.items())
        columns, self.target, self.given, self.flags = columns_of(name), None, {}, ""
        if name in GROUPS["regression"]:
            self.target = "m" if name == "glm" else "y"
        elif name in GROUPS["classification"] or name == "crf":
            self.target = "label"
        fitted_with = {}
        if name in GROUPS["sequences"]:
            self.flags = "--sequence run"
            self.given["lengths"] = fitted_with["lengths"] = LENGTHS
        if "regression-hmm" in name or "ssm" in name:
            flags += " --covariates y"
            fitted_with["covariates"], self.given["covariates"] = rows[["y"]], new[["y"]]
        self.target_flag = f"--target {self.target}" if self.target else ""
        flags += f" --columns {','.join(columns)} {self.flags} {self.target_flag}"
        self.summary = facts(f"fit {name} t.csv {flags} --output shell.bayes")
        y = rows[self.target].to_numpy() if self.target else None
        self.model = estimator(**options)
        self.model.table_schema_ = "that of an earlier fit"
        assert not hasattr(self.model.fit(rows[columns], y, **fitted_with), "table_schema_")
        self.X, self.y = new[columns], new[self.target].to_numpy() if self.target else None


def like(output, prefix):
    return output.filter(regex=f"^{prefix}_").to_numpy()


def check_predictions(name, case, output):
    model, X, given = case.model, case.X, case.given
    if name in GROUPS["regression"]:
        assert list(output) == ["mean", "std"]
        assert_allclose(output.T, model.predict(X, return_std=True), 1e-9)
    elif case.target or name.endswith("hmm"):
        assert_array_equal(output["class" if case.target else "state"], model.predict(X, **given))
        assert_allclose(like(output, "probability"), model.predict_proba(X, **given), 1e-9)
    elif name == "linear-ssm":
        assert_allclose(like(output, "state"), model.smooth(X, **given).means, 1e-9)
        expected = model.predict_distribution(X, column="b", **given)
        assert_allclose(output[["mean_b", "std_b"]].T, [expected.mean(), expected.std()], 1e-9)
    elif name == "structural-ssm":
        assert_allclose(output["level"], model.decompose(X, **given).level.mean(), 1e-9)
        assert_allclose(output["std"], model.predict_distribution(X, **given).std(), 1e-9)
    else:
        assert_allclose(output["log_density"], model.score_samples(X), 1e-9)
        if name in GROUPS["mixtures"] or name == "factor-mixture":
            assert_array_equal(output["component"], model.predict(X))
            assert_allclose(like(output, "probability"), model.predict_proba(X), 1e-9)
        if hasattr(model, "transform"):
            assert_allclose(like(output, "(factor|hidden)"), model.transform(X), 1e-9)


def check_scores(name, case, scores):
    model, X, y, given = case.model, case.X, case.y, case.given
    total = model.log_likelihood(X, *([] if y is None else [y]), **given)
    if hasattr(model, "predict_joint_log_proba"):
        total -= model.log_likelihood(X)
    assert scores["rows"] == len(X)
    # Labels that spread over a graph can have probability zero, and JSON has no infinity.
    assert scores["log_likelihood"] == (pytest.approx(total, rel=1e-9) if total > -np.inf else None)
    if name in GROUPS["regression"]:
        low, high = model.predict_distribution(X).interval(0.95)
        assert_allclose(scores["r2"], r2_score(y, model.predict(X)), 1e-9)
        assert_allclose(scores["coverage_95"], np.mean((low <= y) & (y <= high)))
    elif y is not None:
        assert_allclose(scores["accuracy"], np.mean(model.predict(X, **given) == y))


@pytest.mark.filterwarnings("ignore:.*(chains|variance floor|no rows in)")
@pytest.mark.parametrize("name", MODELS)
def test_the_commands_agree_with_python(name, rows):
    case = Case(name, rows)
    evidence = case.model.log_evidence_
    assert case.summary["log_evidence"] == (evidence and pytest.approx(evidence, rel=1e-9))
    output = frame("predict shell.bayes new.csv")
    check_predictions(name, case, output)
    check_scores(name, case, scores := facts("score shell.bayes new.csv"))
    assert facts("show shell.bayes")["model"] == name
    assert type(case.model).__name__ in succeed("show shell.bayes")

    bayescore.save(case.model, "python.bayes")
    check_predictions(name, case, frame(f"predict python.bayes new.csv {case.flags}"))
    again = facts(f"score python.bayes new.csv {case.flags} {case.target_flag}")
    assert again == {key: fact and pytest.approx(fact, rel=1e-9) for key, fact in scores.items()}
    # What a command saved takes a data frame in Python.
    case.model = bayescore.load("shell.bayes")
    check_predictions(name, case, output)


def test_every_public_estimator_has_a_command_or_a_reason():
    found = set()
    for package in pkgutil.iter_modules(bayescore.__path__):
        if package.ispkg and not package.name.startswith("_"):
            module = import_module(f"bayescore.{package.name}")
            members = {name: getattr(module, name) for name in module.__all__}
            found |= {
                f"{package.name}.{name}"
                for name, member in members.items()
                if inspect.isclass(member) and hasattr(member, "fit")
            }
    assert sorted(found) == sorted([*(entry.path for entry in MODELS.values()), *WITHOUT_COMMAND])


@pytest.mark.parametrize("name", MODELS)
def test_help_explains_every_argument_of_the_estimator(name):
    estimator, text = MODELS[name].estimator, succeed(f"fit {name} --help")
    options = set(inspect.signature(estimator).parameters) - {"warm_start"}
    of_fit = set(inspect.signature(estimator.fit).parameters) - {"self", "X", "y", "lengths"}
    if name.endswith("hmm") and "regression" not in name:
        of_fit.remove("covariates")
    for option in options | of_fit:
        assert f"  --{option.replace('_', '-')}" in text
        assert describe(estimator if option in options else estimator.fit, option), option
