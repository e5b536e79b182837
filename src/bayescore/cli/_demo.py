"""``bayescore demo``."""

import argparse
import time

import numpy as np

from bayescore import _native
from bayescore.datasets import load_co2
from bayescore.gp import SparseGPRegressor
from bayescore.kernels import RBF, Matern, Periodic


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo takes none."""


def _sparse_gp() -> None:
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


def run(arguments: argparse.Namespace) -> None:
    _sparse_gp()
