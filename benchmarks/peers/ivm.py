"""The sparse classifier's growth with the rows, and its answers beside scikit-learn's."""

import time

from sklearn.gaussian_process import GaussianProcessClassifier, kernels
from sklearn.metrics import log_loss

from bayescore.gp import SparseGPClassifier
from bayescore.kernels import RBF
from peers.measure import memory, race, report
from suite.ivm import reaches


def _prepare_fit(n_rows, optimize):
    X, y, X_test, y_test = reaches(n_rows)
    kernel = None if optimize else RBF(3.0, 100.0)
    model = SparseGPClassifier(kernel, n_active=500, optimize=optimize, random_state=0, n_jobs=1)

    def fit():
        start = time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - start
        loss = log_loss(y_test, model.predict_proba(X_test))
        print(f"{n_rows:,} rows: {seconds:.1f} s, test log loss {loss:.4f}", end="", flush=True)

    return fit


def _scale(optimize):
    for n_rows in (25_000, 50_000, 100_000):
        print(f", peak of the process {memory(_prepare_fit, n_rows, optimize)[1] / 1e9:.2f} GB")


def scaling(repeats):
    """500 points and a given kernel, on more and more generated rows of 8 columns."""
    _scale(optimize=False)


def learning(repeats):
    """The same, with the hyperparameters learned."""
    _scale(optimize=True)


def beside_exact(repeats):
    """500 points beside scikit-learn's exact Laplace classifier: 2,000 rows and a given kernel."""
    X, y, X_test, y_test = reaches(2000)
    ours = SparseGPClassifier(
        RBF(3.0, 100.0), n_active=500, optimize=False, fit_intercept=False, n_jobs=1
    )
    theirs = GaussianProcessClassifier(100.0 * kernels.RBF(3.0), optimizer=None)
    fits = {"bayescore": lambda: ours.fit(X, y), "scikit-learn": lambda: theirs.fit(X, y)}
    seconds, models = race(fits, repeats)
    report("sparse classification, 2,000 rows", seconds)
    for name, model in models.items():
        p = model.predict_proba(X_test)[:, 1].clip(0, 1)  # scikit-learn's can pass 1 by rounding
        loss, error = log_loss(y_test, p), ((p > 0.5) != y_test).mean()
        print(f"  {name}: test log loss {loss:.4f}, error {error:.2%}")


WORKLOADS = [scaling, learning, beside_exact]
