"""Reads each regressor and classifier as a likelihood with a Gaussian posterior at its rows."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.inputs import check_inputs
from bayescore._core.labels import check_known_labels
from bayescore._core.memory import require_memory
from bayescore._core.rows import Rows, check_rows
from bayescore._core.sparse import canonical_csr
from bayescore._core.validation import per_row
from bayescore._core.workers import workers
from bayescore.likelihoods._binary import Logit
from bayescore.likelihoods._likelihood import Likelihood
from bayescore.likelihoods._named import named
from bayescore.likelihoods._regression import Gaussian
from bayescore.likelihoods._softmax import Softmax
from bayescore.linalg._pivoted import pivoted_root
from bayescore.selection import _criteria_inputs as inputs
from bayescore.selection._criteria_latent import LatentFit
from bayescore.selection._criteria_sources import Source

_NO_MODE = "it needs the posterior's mode and Hessian. Fit with inference='laplace'."
_NO_COUNT = "the model has no fixed number of parameters. GEN and WAIC find an effective one."
_NO_NOISE = "with no noise the targets have no density. Give a positive noise_variance."
_AVERAGED = "the model averages over its hyperparameters. Fit with integrate=False."
_SELECTED = ("it treats the terms that the fit selected as given, and so is optimistic.",)
_TUNED = ("it treats the learned kernel as given, and so is a little optimistic.",)


def _rows(model: Any, X: Any, y: Any, weight: Any, noise: Any = None) -> tuple[Rows, Indices, int]:
    """The fitted rows, their places in the user's table, and its length."""
    if sparse.issparse(X):
        _require_room(*X.shape)
        X = canonical_csr("X", X).toarray()
    n_rows = len(check_inputs(model, X, reset=False))
    if hasattr(model, "classes_"):
        if y is not None and np.shape(y) == (n_rows,):
            # A class whose rows all have no weight is not among the model's.
            used = per_row("sample_weight", weight, n_rows, 1.0) > 0
            y = np.where(used, y, model.classes_[0])
        y = check_known_labels(model, y, n_rows)
    rows, kept = check_rows(model, X, y, weight, noise, reset=False)
    if hasattr(model, "_statistics"):  # a linear regression's fingerprint depends on its batches
        inputs.require_fitted(model, inputs.has_statistics(model, rows), "X, y and sample_weight")
    else:
        same = rows.fingerprint() == model.data_fingerprint_
        inputs.require_fitted(model, same, "y and sample_weight")
    return rows, kept, n_rows


def _require_room(n_rows: int, width: float) -> None:
    require_memory(
        4.0 * n_rows * width,
        f"The gradients of {n_rows:,} rows in {width:,.0f} parameters",
        "Use cross-validation.",
    )


def count_weights(rows: Rows, used: np.ndarray, intercept: bool) -> int:
    """How many weights the columns can tell apart, whatever their units and offsets."""
    X = rows.X[:, used]
    if intercept:
        sizes = np.abs(X).max(axis=0)
        X = X - X[0]
        X = X[:, np.abs(X).max(axis=0) > 4 * np.spacing(sizes)]
        X -= X.mean(axis=0)
    sizes = np.abs(X).max(axis=0)
    X = X[:, sizes > 0] / sizes[sizes > 0]
    return intercept + (int(np.linalg.matrix_rank(X)) if X.size else 0)


def _counter(model: Any, rows: Rows, copies: int = 1) -> Any:
    used = np.ones(rows.X.shape[1], bool)
    if model.prior_variance is not None:
        used = np.broadcast_to(np.asarray(model.prior_variance, float) > 0, used.shape)
    if model.prior == "flat":  # the fit has refused dependent columns
        return lambda: len(used) + bool(model.fit_intercept)
    return lambda: copies * count_weights(rows, used, bool(model.fit_intercept))


def _named(
    name: str, model: Any, kept: Indices, n_rows: int, amounts: dict[str, Any]
) -> tuple[Likelihood, Vector, Vector | None]:
    """The likelihood, its offset, and a binomial's trials."""
    noise = model.noise_variance_
    likelihood, offset = named(name, n_rows, variance=noise, df=model._df, rows=kept, **amounts)
    trials = per_row("trials", amounts["trials"], n_rows, 1.0)[kept]
    return likelihood, offset, trials if name == "binomial" else None


def _unsupported(likelihood: Likelihood, y: Vector) -> Source | None:
    if likelihood.supports(y).all():
        return None
    return Source(f"y has no likelihood unless it holds {likelihood.support}.")


def linear_regression(model: Any, X: Any, y: Any, sample_weight: Any = None) -> Source:
    if len(model._posteriors) > 1:
        return Source("the outputs are separate models. Fit one at a time, and add the values.")
    if model.coef_.ndim == 2 and np.ndim(y) == 2:
        y = np.asarray(y).ravel()
    rows, posterior = _rows(model, X, y, sample_weight)[0], model._posteriors[0]
    if not posterior.noise:
        return Source(_NO_NOISE)
    gaps, design = rows.X - model._centre, model._design

    def root() -> Matrix:
        if posterior.active is None:
            _require_room(len(gaps), len(gaps))
            spread = gaps * posterior.ratios
            explained = posterior.root.T @ design.times(spread.T)
            columns = pivoted_root(spread @ gaps.T - explained.T @ explained, lower=True).T
        else:
            _require_room(len(gaps), len(posterior.active))
            columns = gaps[:, posterior.active] @ posterior.root
        level = np.full((len(gaps), int(model.fit_intercept)), np.sqrt(posterior.level_variance))
        return np.hstack([columns * np.sqrt(posterior.noise), level])

    notes: tuple[str, ...] = _SELECTED * (model.prior == "ard")
    if model.prior == "student_t":
        notes = ("it treats the prior as the Gaussian that bounds it at the fit.",)
    return LatentFit(
        Gaussian(posterior.noise),
        rows.y - posterior.level,
        rows.weight,
        gaps @ posterior.coef,
        posterior.variances(gaps, design),
        root,
        _counter(model, rows),
        learned_noise=model.noise_variance is None,
        flat=model.prior == "flat",
        intercept=bool(model.fit_intercept),
        df=posterior.df,
        notes=notes,
    )


def _marginals(root: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", root, root) if root.ndim == 2 else root @ root.swapaxes(1, 2)


def _weight_space(model: Any, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """A GLM's latent means, and the root of their covariance."""
    inputs.require_fitted(model, inputs.has_columns(model, rows))
    _require_room(len(rows), model._factor.size / len(model._point))
    scaled, factor = model._scaled(rows.X), model._factor.reshape(*model._point.shape, -1)
    return model._level + scaled @ model._point, np.tensordot(scaled, factor, 1)


def glm(
    model: Any, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None, trials: Any = None
) -> Source:
    model._require_amounts(**(amounts := {"exposure": exposure, "trials": trials}))
    rows, kept, n_rows = _rows(model, X, y, sample_weight)
    likelihood, offset, counts = _named(model._name, model, kept, n_rows, amounts)
    mean, root = _weight_space(model, rows)
    same = inputs.is_at_mode(model, rows, likelihood, mean + offset)
    inputs.require_fitted(model, same, " or ".join(["The rows of X", *model._amounts]))
    return _unsupported(likelihood, rows.y) or LatentFit(
        likelihood,
        rows.y,
        rows.weight,
        mean + offset,
        _marginals(root),
        lambda: root,
        _counter(model, rows),
        learned_noise=model.noise_variance is None and likelihood.variance is not None,
        flat=model.prior == "flat",
        intercept=bool(model.fit_intercept),
        trials=counts,
        notes=_SELECTED * (model.prior == "ard"),
        approximate=model._name != "gaussian",
    )


def logistic(model: Any, X: Any, y: Any, sample_weight: Any = None) -> Source:
    rows, at_mode = _rows(model, X, y, sample_weight)[0], model.inference == "laplace"
    mean, root = _weight_space(model, rows)
    if at_mode:
        inputs.require_fitted(model, inputs.is_at_mode(model, rows, model._likelihood(), mean))
    return LatentFit(
        model._likelihood(),
        rows.y,
        rows.weight,
        mean,
        _marginals(root),
        (lambda: root) if at_mode else _NO_MODE,
        _counter(model, rows, len(model.classes_) - 1) if at_mode else _NO_MODE,
        flat=model.prior == "flat",
        notes=_SELECTED * (model.prior == "ard"),
        approximate=True,
    )


def rvm(model: Any, X: Any, y: Any, sample_weight: Any = None) -> Source:
    (rows, kept, _), labels = _rows(model, X, y, sample_weight), hasattr(model, "classes_")
    same = inputs.has_points(rows, kept, model.relevance_, model.relevance_vectors_)
    inputs.require_fitted(model, same)
    _require_room(len(rows), max(model._root.shape) * model._root.shape[1])
    design = model._design(rows.X)
    mean, root = model._means(design), np.tensordot(design.T, model._root.T, 1)
    likelihood: Likelihood = Softmax()
    if root.shape[1] == 1:
        mean, root = mean.ravel(), root[:, 0]
        likelihood = Logit() if labels else Gaussian(model.noise_variance_)
    held = labels or model.fixed_noise or (model.noise_variance is not None and not model.optimize)
    return LatentFit(
        likelihood,
        rows.y,
        rows.weight,
        mean,
        _marginals(root),
        lambda: root,
        _NO_COUNT,
        learned_noise=not held,
        notes=_SELECTED,
        approximate=labels,
    )


def _function_space_root(model: Any, X: Matrix) -> Matrix:
    _require_room(len(X), len(X))
    with workers(model.n_jobs) as pool:
        return pivoted_root(model._posterior.covariance(X, pool), lower=True).T


def gp_regressor(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    row_noise_variance: Any = None,
    exposure: Any = None,
    trials: Any = None,
) -> Source:
    if getattr(model, "_draws", None) is not None:
        return Source(_AVERAGED)
    if getattr(model, "approximation", None) == "subset":
        return Source("approximation='subset' fits only the rows that it picks. Use 'vfe'.")
    rows, kept, n_rows = _rows(model, X, y, sample_weight, row_noise_variance)
    name, posterior = getattr(model, "_likelihood_name", "gaussian"), model._posterior
    if posterior.inner_factor is None:
        inputs.require_fitted(model, np.array_equal(rows.X, posterior.points))
    elif (places := getattr(model, "active_set_", None)) is not None:
        inputs.require_fitted(model, inputs.has_points(rows, kept, places, posterior.points))
    mean, variance = model._latent(rows.X)
    root: Any = partial(_function_space_root, model, rows.X)
    known, counts, amounts = rows.noise, None, {"exposure": exposure, "trials": trials}
    if posterior.inner_factor is not None:
        # The parameters are the values at the inducing points. FITC calls the rest noise.
        _require_room(len(rows), len(posterior.points))
        columns = posterior.kernel._block(posterior.points, rows.X)
        for factor in (posterior.factor, posterior.inner_factor):
            columns = solve_triangular(factor, columns, lower=True)
        own, root = _marginals(columns.T), columns.transpose
        known = known + np.maximum(variance - own, 0) * (model.approximation == "fitc")
        variance = own
    if name == "gaussian":
        named(name, 0, **amounts)  # refuses both
        likelihood: Likelihood = Gaussian(model.noise_variance_ + (known if known.any() else 0.0))
        if not np.all(likelihood.variance):
            return Source(_NO_NOISE)
    else:
        likelihood, offset, counts = _named(name, model, kept, n_rows, amounts)
        mean = mean + offset
    learned = model.optimize and not model.fixed_noise and likelihood.variance is not None
    return _unsupported(likelihood, rows.y) or LatentFit(
        likelihood,
        rows.y,
        rows.weight,
        mean,
        variance,
        root,
        _NO_COUNT,
        learned_noise=bool(learned and not known.any()),
        trials=counts,
        notes=_TUNED * bool(model.optimize),
        approximate=name != "gaussian",
    )


def gp_classifier(model: Any, X: Any, y: Any, sample_weight: Any = None) -> Source:
    from bayescore.gp._classifier import LIKELIHOODS

    if model._draws is not None:
        return Source(_AVERAGED)
    rows, kept, _ = _rows(model, X, y, sample_weight)
    inputs.require_fitted(model, np.array_equal(rows.X, model._posterior.points))

    def stacked(mean: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.column_stack([mean, second.reshape(len(mean), -1)])

    (both,) = model._by_draw(X, stacked, corrected=False)
    both, size = both[kept], len(model.classes_)
    root: Any = _NO_MODE
    if both.shape[1] == 2:
        mean, variance = both.T.copy()
        if model.evidence_kind_ == "Laplace":
            root = partial(_function_space_root, model, rows.X)
    else:
        mean, variance = both[:, :size], both[:, size:].reshape(-1, size, size)
        root = "a softmax GP gives no covariance between its rows. Use WAIC or PSIS-LOO."
    return LatentFit(
        LIKELIHOODS[model._likelihood_name](),
        rows.y,
        rows.weight,
        mean,
        variance,
        root,
        _NO_COUNT,
        notes=_TUNED * bool(model.optimize),
        approximate=True,
    )
