"""Gaussian processes beside NumPy, GPy, GPyTorch and scikit-learn."""

import time
import warnings
from importlib.util import find_spec

import numpy as np
from numpy.testing import assert_allclose

from bayescore.gp import GPRegressor, SparseGPRegressor
from peers.measure import matrix_product_rate, memory, race, report
from suite.data import SHAPES, regression, robot_arm, scores
from suite.gp import LENGTHS, NOISE, VARIANCE, fixed


def _test_scores(model, data):
    return scores(*model.predict(data.X_test, return_std=True), data.y_test)


def _format(values):
    return ", ".join(f"{name} {value:.4f}" for name, value in values.items())


def _report_share(seconds, products, others):
    """Only needed operations count. A kernel value of p columns is 3 p + 2, with exp as one."""
    rate = matrix_product_rate()
    share = (products + others) / seconds["bayescore"] / rate
    print(
        f"  {share:.0%} of the matrix-product rate of {rate / 1e9:.1f} GFLOP/s, counting "
        f"{products / 1e9:.1f} GFLOP of linear algebra and {others / 1e9:.1f} for the kernel"
    )


def numpy_selection(X, y, size):
    """Greedy selection by information gain, one point a step."""
    scaled = X / LENGTHS
    half_norms = 0.5 * (scaled**2).sum(axis=1)
    updates, chosen = np.empty((size, len(y))), []
    variance, residual = np.full(len(y), VARIANCE), y.copy()
    for step in range(size):
        share = variance / (variance + NOISE)
        score = np.log1p(variance / NOISE) - share + share * residual**2 / (variance + NOISE)
        score[chosen] = -np.inf
        best = int(np.argmax(score))
        column = VARIANCE * np.exp(scaled @ scaled[best] - half_norms - half_norms[best])
        pivot = np.sqrt(variance[best] + NOISE)
        updates[step] = (column - updates[:step, best] @ updates[:step]) / pivot
        residual -= updates[step] * (residual[best] / pivot)
        variance -= updates[step] ** 2
        chosen.append(best)
    return np.array(chosen)


def selection(repeats):
    """Select 1,024 points. Our side also validates, and fits the exact model of those rows."""
    data = regression("kin40k")

    def select(**options):
        model = fixed(SparseGPRegressor, n_active=1024, approximation="subset", **options)
        return model.fit(data.X, data.y).active_set_

    seconds, chosen = race(
        {"bayescore": select, "NumPy": lambda: numpy_selection(data.X, data.y, 1024)}, repeats
    )
    assert (select(selection_batch=1) == chosen["NumPy"]).all()
    report("select 1,024 points", seconds)
    # Every batch but the last, of 128, updates every row. Work within the pools does not count.
    (n, p), applied = data.X.shape, 1024 - 128
    _report_share(seconds, n * applied**2 + 1024**3 / 3, (n * applied + 1024**2 / 2) * (3 * p + 2))
    for name, rows in (chosen | {"random": np.arange(1024)}).items():
        model = fixed(SparseGPRegressor, inducing_points=data.X[rows]).fit(data.X, data.y)
        print(f"  test RMSE with the {name} points: {_test_scores(model, data)['rmse']:.4f}")


def _our_bound(data):
    model = fixed(SparseGPRegressor, inducing_points=data.X[:512]).fit(data.X[:10], data.y[:10])

    def evaluate():
        result = model.evidence_gradient(data.X, data.y)
        return result.log_evidence, result.hyperparameters["kernel__length_scale"]

    return evaluate


def _gpy_bound(data):
    import GPy

    # GPy's first evaluation waits until it is measured.
    warnings.filterwarnings("ignore", "Don't forget to initialize")
    kernel = GPy.kern.RBF(8, VARIANCE, LENGTHS, ARD=True)
    model = GPy.core.SparseGP(
        data.X,
        data.y[:, None],
        data.X[:512].copy(),
        kernel,
        GPy.likelihoods.Gaussian(variance=NOISE),
        inference_method=GPy.inference.latent_function_inference.VarDTC(),
        initialize=False,
    )

    def evaluate():
        # Setting the parameters is how GPy's optimiser asks for a fresh bound and gradient.
        if model._model_initialized_:
            model.optimizer_array = model.optimizer_array.copy()
        else:
            model.initialize_parameter()
        return model.log_likelihood().item(), np.array(kernel.lengthscale.gradient) * LENGTHS

    return evaluate


def _gpytorch_bound(data):
    import gpytorch
    import torch

    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    X, y = torch.tensor(data.X), torch.tensor(data.y)
    likelihood = gpytorch.likelihoods.GaussianLikelihood()
    rbf = gpytorch.kernels.RBFKernel(ard_num_dims=8)
    scaled = gpytorch.kernels.ScaleKernel(rbf)
    likelihood.noise, scaled.outputscale, rbf.lengthscale = NOISE, VARIANCE, torch.tensor(LENGTHS)

    class Model(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)), self.kernel(x))

    model = Model(X, y, likelihood)
    model.kernel = gpytorch.kernels.InducingPointKernel(scaled, X[:512].clone(), likelihood)
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model)

    def evaluate():
        model.zero_grad()
        bound = objective(model(X), y) * len(y)
        bound.backward()
        raw = rbf.raw_lengthscale
        return bound.item(), (raw.grad / torch.sigmoid(raw)).detach().numpy()[0] * LENGTHS

    return evaluate


_BOUNDS = {"bayescore": _our_bound, "GPy": _gpy_bound, "GPyTorch": _gpytorch_bound}
_PEER_MODULES = {"GPy": "GPy", "GPyTorch": "gpytorch"}


def _prepare_bound(name):
    return _BOUNDS[name](regression("kin40k"))


def bound(repeats):
    """The variational bound and its gradient, for hyperparameters and 512 inducing points."""
    missing = [name for name, module in _PEER_MODULES.items() if not find_spec(module)]
    for name in missing:
        print(f"{name} is not installed, and is left out of this comparison.")
    contestants = {name: _prepare_bound(name) for name in _BOUNDS if name not in missing}
    race(contestants, 1)
    seconds, results = race(contestants, repeats)
    for value, gradient in results.values():
        assert_allclose(value, results["bayescore"][0], rtol=1e-5)
        assert_allclose(gradient, results["bayescore"][1], rtol=1e-4)
    if len(contestants) > 1:
        report("bound and gradient, 512 points", seconds)
    else:
        print(f"bound and gradient, 512 points: {seconds['bayescore']:.3g} s")
    # A Gram matrix and a product over the rows; two factors, their inverses and a precision at
    # m³/3 each; three congruences at m³. Each kernel value counts once, and 4 p for its gradients.
    (n, p), m = regression("kin40k").X.shape, 512
    _report_share(seconds, 3 * n * m**2 + (5 / 3 + 3) * m**3, (n * m + m**2 / 2) * (7 * p + 2))
    sizes = (f"{name} {memory(_prepare_bound, name)[0] / 1e6:,.0f} MB" for name in contestants)
    print(f"  working memory: {', '.join(sizes)}")


def exact(repeats):
    """The exact evidence and its gradient on 3,000 rows, with a length scale a column."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    data = regression("kin40k")
    X, y = data.X[:3000], data.y[:3000]
    ours = fixed(GPRegressor).fit(X[:10], y[:10])
    kernel = kernels.RBF(LENGTHS) * kernels.ConstantKernel(VARIANCE) + kernels.WhiteKernel(NOISE)
    theirs = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(X, y)
    seconds, results = race(
        {
            "bayescore": lambda: ours.evidence_gradient(X, y),
            "scikit-learn": lambda: theirs.log_marginal_likelihood(kernel.theta, True, False),
        },
        repeats,
    )
    value, gradient = results["scikit-learn"]
    assert_allclose(results["bayescore"].log_evidence, value, rtol=1e-9)
    ordered = np.concatenate(list(results["bayescore"].hyperparameters.values()))
    assert_allclose(ordered, gradient, rtol=1e-6)
    report("exact evidence and gradient, 3,000 rows", seconds)
    # The factor, its inverse and their product are n³/3 each. The kernel is one triangle, with
    # 2 p for the gradient of each value.
    _report_share(seconds, len(X) ** 3, len(X) ** 2 / 2 * (5 * X.shape[1] + 2))


def _default_fit(X, y, n_jobs=None):
    return SparseGPRegressor(random_state=0, n_jobs=n_jobs).fit(X, y)


def whole_fit(repeats):
    """The default fit beside 100 L-BFGS iterations of GPy. GPy takes ten minutes, so runs once."""
    import GPy

    data = regression("kin40k")

    def gpy():
        kernel = GPy.kern.RBF(8, ARD=True)
        model = GPy.models.SparseGPRegression(data.X, data.y[:, None], kernel, data.X[:512].copy())
        model.optimize("lbfgsb", max_iters=100)
        return model

    def ours():
        return _default_fit(data.X, data.y, n_jobs=1)

    seconds, models = race({"before": ours, "GPy": gpy, "after": ours}, 1)
    ours_seconds = (seconds["before"] + seconds["after"]) / 2
    report("whole fit", {"bayescore": ours_seconds, "GPy": seconds["GPy"]})
    mean, variance = models["GPy"].predict(data.X_test)
    print(f"  bayescore: {_format(_test_scores(models['after'], data))}")
    print(f"  GPy: {_format(scores(mean[:, 0], np.sqrt(variance[:, 0]), data.y_test))}")


def threads(repeats):
    """The default fit on two threads beside one."""
    data = regression("kin40k")
    seconds, models = race(
        {
            "two threads": lambda: _default_fit(data.X, data.y, n_jobs=2),
            "one thread": lambda: _default_fit(data.X, data.y, n_jobs=1),
        },
        repeats,
    )
    assert models["two threads"].log_evidence_ == models["one thread"].log_evidence_
    report("whole fit on two threads", seconds, ours="two threads")


def accuracy(repeats):
    """The default fit on each regression set."""
    for name in SHAPES:
        data = regression(name)
        start = time.perf_counter()
        model = _default_fit(data.X, data.y)
        seconds = time.perf_counter() - start
        relevant = np.argsort(model.kernel_.length_scale / data.X.std(axis=0))[:4] + 1
        print(
            f"{name}: {_format(_test_scores(model, data))}, {model.n_active_} points, "
            f"{seconds:.0f} s, shortest length scales in columns {relevant.tolist()}"
        )


def _prepare_large_fit(n_rows):
    X, y = robot_arm(n_rows)

    def fit():
        start = time.perf_counter()
        model = _default_fit(X, y)
        seconds = time.perf_counter() - start
        print(f"{n_rows:,} rows: {seconds:.0f} s, {model.n_active_} points", end="", flush=True)

    return fit


def scaling(repeats):
    """The default fit on more and more generated rows of 8 columns."""
    for n_rows in (36_000, 120_000, 360_000, 1_000_000):
        print(f", peak of the process {memory(_prepare_large_fit, n_rows)[1] / 1e9:.2f} GB")


WORKLOADS = [selection, bound, exact, threads, accuracy, scaling, whole_fit]
