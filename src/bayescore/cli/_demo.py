"""``bayescore demo``."""

import argparse
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bayescore import _native, evidence, mcmc, plot
from bayescore._core.extras import import_extra
from bayescore._core.files import atomic_write, check_writable
from bayescore.datasets import load_co2
from bayescore.gp import SparseGPRegressor
from bayescore.hmm import GaussianHMM
from bayescore.kernels import RBF, Matern, Periodic

# Draws one part's picture on a matplotlib subfigure.
Picture = Callable[[Any], None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plot",
        metavar="FILE",
        help="also draw the three fits, to a .png, .svg, .pdf or .jpg file",
    )


def _sparse_gp() -> Picture:
    X, y = load_co2()
    held_out = np.arange(len(y)) % 5 == 4
    trend, seasons, weather = RBF(50.0), RBF(100.0) * Periodic(period=1.0), Matern(0.5)
    model = SparseGPRegressor(trend + seasons + weather, n_active=256, n_init=1, random_state=0)
    start = time.perf_counter()
    model.fit(X[~held_out], y[~held_out])
    seconds = time.perf_counter() - start

    predictive, truth = model.predict_distribution(X[held_out]), y[held_out]
    low, high = predictive.interval(0.95)
    print("Sparse Gaussian process: weekly CO2 at Mauna Loa, 1958 to 2001")
    print(f"  rows            {np.sum(~held_out):,} fitted, every fifth held out")
    print(f"  active points   {model.n_active_}")
    print(f"  held-out RMSE   {np.sqrt(np.mean((predictive.mean() - truth) ** 2)):.3f} ppm")
    print(f"  95% coverage    {np.mean((low <= truth) & (truth <= high)):.1%}")
    print(f"  log evidence    {model.log_evidence_:,.1f} ({model.evidence_kind_})")
    print(f"  time            {seconds:.1f} s ({_native.BUILD} build)")

    def draw(figure: Any) -> None:
        ax = plot.predictive(model, X, y, span=(1985, 2012), ax=figure.subplots())
        ax.set(xlabel="year", ylabel="CO$_2$ (ppm)")
        figure.suptitle("Sparse Gaussian process: weekly CO$_2$ at Mauna Loa, and a forecast")

    return draw


def _hidden_markov() -> Picture:
    truth = GaussianHMM.from_parameters(
        startprob=[1, 0, 0],
        transmat=[[0.98, 0.02, 0], [0.01, 0.98, 0.01], [0.03, 0.02, 0.95]],
        means=[[101_300, 0.002], [101_340, 0.004], [101_320, 0.008]],
        covars=np.square([[20, 0.001], [20, 0.001], [40, 0.003]]),
    )
    X, states = truth.sample(20_000, random_state=0)
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    start = time.perf_counter()
    models = [
        GaussianHMM(n, inference="variational", tol=0.01, random_state=0) for n in range(1, 5)
    ]
    best = max((model.fit(X) for model in models), key=lambda model: model.log_evidence_)
    seconds = time.perf_counter() - start

    found = best.predict(X)
    right = sum(np.bincount(states[found == k], minlength=1).max() for k in set(found))
    bounds = ", ".join(f"{model.log_evidence_:,.0f}" for model in models)
    print("Hidden Markov model: two simulated sensors in raw units, switching among 3 regimes")
    print(f"  rows            {len(X):,}, with a tenth of the cells missing")
    print(f"  log evidence    {bounds} for 1 to {len(models)} states ({best.evidence_kind_})")
    print(f"  states chosen   {best.n_components}")
    print(f"  rows decoded    {right / len(X):.1%} in the right regime")
    print(f"  time            {seconds:.1f} s")

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2, width_ratios=[5, 2])
        plot.states(best, X[:600], column=1, ax=left).set_ylabel("second sensor")
        plot.evidence({model.n_components: model for model in models}, ax=right)
        right.set(xlabel="log evidence, less the best", ylabel="number of states")
        figure.suptitle("Hidden Markov model: the first 600 rows, and the number of states")

    return draw


def _sampler() -> Picture:
    generator = np.random.default_rng(0)
    dose, age = generator.uniform(0, 0.02, 500), generator.uniform(20, 80, 500)
    y = generator.random(500) < 1 / (1 + np.exp(1.5 - 150 * dose))
    X, variances = np.column_stack([np.ones(500), dose, age]), np.square([5, 500, 0.1])
    start = time.perf_counter()
    traces, results = [], []
    for size in (2, 3):
        target = mcmc.targets.GLM(X[:, :size], y, prior_variance=variances[:size])
        traces.append(
            mcmc.nuts(target, names=["intercept", "dose", "age"][:size], random_state=size)
        )
        results.append(evidence.bridge(target, traces[-1], random_state=size))
    factor, error = evidence.bayes_factor(*results)
    seconds = time.perf_counter() - start

    print("NUTS: logistic regression on 500 simulated rows, whose true weights are -1.5, 150 and 0")
    print(textwrap.indent(str(traces[-1].summary()), "  "))
    print(f"  log Bayes factor for leaving out age: {factor:.3f} +- {error:.3f} (bridge sampling)")
    print(f"  time            {seconds:.1f} s")

    def draw(figure: Any) -> None:
        axes = figure.subplots(2, 3)
        plot.traces(traces[-1], ax=axes[0])
        plot.ranks(traces[-1], ax=axes[1])
        figure.suptitle("NUTS: four chains of a logistic regression")

    return draw


def _blank_figure(path: str) -> tuple[Any, str]:
    """A figure that needs no display, and its format. What would fail at the end fails here."""
    figure = import_extra("matplotlib.figure", "plot").Figure((10, 10.5), layout="constrained")
    check_writable(path)
    # The others need LaTeX, or codecs that Pillow may lack.
    formats = "png", "svg", "pdf", "jpg", "jpeg"
    if (ending := Path(path).suffix[1:].lower()) not in formats:
        raise ValueError(f"--plot needs a name that ends in .{', .'.join(formats)}; got {path!r}.")
    return figure, ending


def run(arguments: argparse.Namespace) -> None:
    figure, ending = (None, "") if arguments.plot is None else _blank_figure(arguments.plot)
    pictures = [_sparse_gp()]
    for part in (_hidden_markov, _sampler):
        print()
        pictures.append(part())
    if figure is not None:
        rows = figure.subfigures(3, height_ratios=[4, 3, 4], hspace=0.04)
        for draw, row in zip(pictures, rows, strict=True):
            draw(row)
        with atomic_write(arguments.plot) as stream:
            figure.savefig(stream, format=ending, dpi=120)
        print(f"\nThe pictures are in {arguments.plot}")
