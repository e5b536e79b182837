"""Every estimator, with data for it and what the mathematics says about their units."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bayescore import decision, generative, gp, graphical, hmm, latent, linear, mixture, statespace
from bayescore.kernels import Matern
from bayescore.mcmc import SamplingWarning
from properties import property_data as rows


@dataclass(frozen=True)
class Law:
    """Which arguments may change their units and origin, and which of them has a density.

    With ``x' = unit * x + offset``, a column at a time, an answer about ``modelled`` moves as its
    values do, and a log density loses ``log(unit)`` for each cell seen. All else stays.
    """

    inputs: tuple[str, ...] = ()
    modelled: str | None = None
    shared_unit: str = ""  # why the columns cannot have a unit each
    exempt: str = ""  # why nothing can change


REGRESSION = Law(("X",), "y")
GIVEN_X = Law(("X",))
DENSITY = Law((), "X")
DRIVEN = Law(("covariates",), "X")
ISOTROPIC = Law((), "X", shared_unit="One variance serves all the columns.")
DISCRETE = Law(exempt="Counts, symbols and labels have no units.")

GIVEN_PRIOR = {"prior_variance": rows.SPREAD**-2.0}


@dataclass(frozen=True)
class Case:
    model: Any
    rows: Callable
    law: Law
    n: int = 60
    many: int = 70_000  # rows that threads share
    many_asked: int | None = None  # fewer, where each row's answer is an integral
    short_cut: dict = field(default_factory=dict)  # options that spare a brief fit a long search

    def data(self, n=None, seed=0):
        return self.rows(np.random.default_rng(seed), n or self.n)

    def new(self, **options):
        """An unfitted copy, with those of the options that it, or a model in it, has."""
        options = {"random_state": 0, "n_jobs": 1} | options
        names = {name: name.removeprefix("estimator__") for name in self.model.get_params()}
        known = {name: options[own] for name, own in names.items() if own in options}
        return clone(self.model).set_params(**known)

    def briefly(self, data, **options):
        """A fit of a few steps, which is enough where the bits must agree."""
        short = {"max_iter": 2, "n_init": 1, "n_draws": 8, "n_warmup": 2, "n_averaged": 4}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", SamplingWarning)
            return self.new(**short | self.short_cut | options).fit(**data)


def _named(*cases):
    """A case is known by its class, and the options that pick a variant."""
    named = {}
    for case in cases:
        default = type(case.model).__init__.__kwdefaults__ or {}
        options = case.model.get_params(deep=False).items()
        words = [v for k, v in options if isinstance(v, str) and v != default.get(k)]
        named["-".join([type(case.model).__name__, *words])] = case
    assert len(named) == len(cases)
    return named


CASES = _named(
    Case(gp.GPRegressor(), rows.curve, REGRESSION, 40, many=300),
    Case(
        gp.GPRegressor(Matern(), likelihood="poisson", n_init=1),
        rows.exposed_counts,
        GIVEN_X,
        30,
        many=300,
    ),
    Case(gp.SparseGPRegressor(n_active=12, n_init=1), rows.curve, REGRESSION, many=2100),
    Case(gp.GPClassifier(n_init=1), rows.two_classes, GIVEN_X, 40, many=300),
    Case(gp.GPClassifier(inference="laplace", n_init=1), rows.three_classes, GIVEN_X, 40, many=300),
    Case(gp.SparseGPClassifier(n_active=8, n_init=1), rows.two_classes, GIVEN_X, many=2100),
    Case(linear.BayesianLinearRegression("ridge"), rows.curve, REGRESSION, many=400_000),
    Case(linear.BayesianLinearRegression("ard"), rows.curve, REGRESSION, many=400_000),
    Case(linear.BayesianGLM("poisson"), rows.exposed_counts, GIVEN_X, many_asked=1000),
    Case(linear.BayesianGLM("student_t"), rows.curve, REGRESSION, many_asked=1000),
    Case(
        linear.BayesianLogisticRegression(),
        rows.three_classes,
        GIVEN_X,
        30,
        many=22_000,
        many_asked=300,
        short_cut=GIVEN_PRIOR,
    ),
    Case(
        linear.BayesianLogisticRegression(inference="ep"),
        rows.two_classes,
        GIVEN_X,
        many_asked=5000,
        short_cut=GIVEN_PRIOR,
    ),
    Case(linear.RVMRegressor(), rows.curve, REGRESSION, 40, many=300),
    Case(linear.RVMClassifier(), rows.two_classes, GIVEN_X, 40, many=300),
    Case(generative.GaussianClassifier(), rows.three_classes, DENSITY),
    Case(generative.NaiveBayes(), rows.few_labels, DENSITY),
    Case(
        decision.DecisionClassifier(linear.BayesianLogisticRegression()), rows.two_classes, GIVEN_X
    ),
    Case(mixture.GaussianMixture(2), rows.clusters, DENSITY),
    Case(mixture.GaussianMixture(2, covariance_type="spherical"), rows.clusters, ISOTROPIC),
    Case(mixture.BayesianGaussianMixture(2), rows.clusters, DENSITY),
    Case(
        mixture.DirichletProcessMixture(n_averaged=8, n_particles=64),
        rows.clusters,
        DENSITY,
        30,
        many=30,
        short_cut={"means_weight": 0.1, "n_particles": 2},
    ),
    Case(mixture.BernoulliMixture(2), rows.bits, DISCRETE),
    Case(mixture.CategoricalMixture(2, inference="map"), rows.symbols, DISCRETE),
    Case(mixture.MultinomialMixture(2, n_trials=9), rows.counts, DISCRETE),
    Case(mixture.PoissonMixture(2, inference="variational"), rows.counts, DISCRETE),
    Case(mixture.MixtureOfExperts(2, n_init=1), rows.curve, REGRESSION, many=17_000),
    Case(latent.PPCA(1), rows.gappy_factors, ISOTROPIC, many=2100),
    Case(latent.BayesianPCA(2), rows.factors, ISOTROPIC, many=2100),
    Case(latent.FactorAnalysis(1), rows.gappy_factors, DENSITY, many=2100),
    Case(latent.MixtureOfFactorAnalyzers(2, n_init=2), rows.clustered_factors, DENSITY, many=2100),
    Case(latent.ICA(), rows.sources, DENSITY, 200, many=9000),
    Case(hmm.GaussianHMM(2), rows.in_sequences(rows.clusters), DENSITY, many=140_000),
    Case(
        hmm.GaussianHMM(2, covariance_type="full", inference="variational"),
        rows.in_sequences(rows.clusters),
        DENSITY,
    ),
    Case(
        hmm.GMMHMM(2, n_mix=2, inference="map", n_init=1), rows.in_sequences(rows.clusters), DENSITY
    ),
    Case(hmm.GaussianRegressionHMM(2, n_init=2), rows.switching_lines, DRIVEN),
    Case(hmm.PoissonRegressionHMM(2, n_init=2), rows.switching_rates, Law(("covariates",))),
    Case(hmm.BernoulliHMM(2), rows.in_sequences(rows.bits), DISCRETE),
    Case(hmm.CategoricalHMM(2), rows.in_sequences(rows.symbols, [0]), DISCRETE, many=140_000),
    Case(hmm.MultinomialHMM(2, n_trials=9), rows.in_sequences(rows.counts), DISCRETE),
    Case(hmm.PoissonHMM(2), rows.in_sequences(rows.counts), DISCRETE),
    Case(statespace.LinearGaussianSSM(1, n_init=1), rows.series, DENSITY, many=20_000),
    Case(statespace.StructuralSSM(), rows.driven_series, DRIVEN, many=600),
    Case(graphical.HarmonicClassifier(), rows.two_classes, GIVEN_X, many=2100),
    Case(graphical.LinearChainCRF(), rows.tagged, GIVEN_X),
    Case(graphical.BayesianNetwork({0: [], 1: [0], 2: [0, 1]}), rows.symbols, DISCRETE),
    Case(graphical.BoltzmannMachine(), rows.bits, DISCRETE, many=2000),
    Case(graphical.RestrictedBoltzmannMachine(3), rows.bits, DISCRETE, many=2000),
    Case(graphical.GridMRF(), rows.images, DISCRETE, 12, many=20_000, many_asked=20),
)


def each_case(wanted=lambda case: True):
    return pytest.mark.parametrize("name", [name for name in CASES if wanted(CASES[name])])


@cache
def brief_fit(name):
    """Shared between tests, which must not change it."""
    return CASES[name].briefly(CASES[name].data())
