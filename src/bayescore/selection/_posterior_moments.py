"""The posterior means and standard deviations of fitted models of each family."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix
from bayescore._core.estimator import as_fitted
from bayescore.distributions._family import share

#: Posterior means and standard deviations, by name.
Moments = Mapping[str, tuple[ArrayLike, ArrayLike]]


def _dirichlet(counts: Matrix) -> tuple[Matrix, Matrix]:
    mean = share(counts, totals := counts.sum(axis=-1, keepdims=True))
    return mean, np.sqrt(mean * (1 - mean) / (totals + 1))


def _of_classes(parts: list[dict[str, Any]]) -> Moments:
    """For each column of a generative classifier, its mean, rate or probabilities in each class."""
    found: dict[str, tuple[ArrayLike, ArrayLike]] = {}
    for part in parts:
        kind, own, columns = part["distribution"], part["parameters"], part["columns"]
        if kind == "poisson":
            mean, std = own["shape"] / own["rate"], np.sqrt(own["shape"]) / own["rate"]
        elif "concentration" in own:
            mean, std = _dirichlet(own["concentration"])
            if kind == "bernoulli":
                mean, std = mean[..., 1], std[..., 1]
            elif kind == "categorical":
                mean, std = mean[:, None], std[:, None]
        else:
            # The inverse Wishart's scale is dof × covars, and its mean that over dof - size - 1.
            mean, size = own["means"], 1 if kind == "diag" else len(columns)
            variances = own["covars"] if kind == "diag" else own["covars"].diagonal(0, -2, -1)
            dof, weight = (own[key].reshape(len(own[key]), -1) for key in ("dof", "weight"))
            spare = np.where(dof > size + 1, dof - size - 1, np.nan)
            std = np.sqrt(variances * dof / spare / weight)
        found |= {f"column {j}": (mean[:, i], std[:, i]) for i, j in enumerate(columns)}
    return found


def posterior_moments(model: Any) -> Moments:
    """Those of the parameters that a fitted model has whatever its prior."""
    if hasattr(model, "label_distributions_") and hasattr(model, "_posteriors"):
        return _of_classes(model._posteriors)
    if hasattr(model, "posterior_counts_"):
        return {str(name): _dirichlet(each) for name, each in model.posterior_counts_.items()}
    if stds := getattr(model, "posterior_std_", None):
        return {name: (getattr(model, f"{name}_"), std) for name, std in stds.items()}
    if hasattr(model, "posterior_std_"):
        raise ValueError(
            f"This {type(model).__name__} is a point estimate, with no posterior standard "
            "deviations. Set inference='variational'."
        )
    # The linear models' own layout: an RVM's weights belong to rows that change with the prior.
    if not (hasattr(model, "prior_variance_") and hasattr(model, "intercept_std_")):
        latent = "at=, the inputs at which to compare it, or " * hasattr(model, "predict_latent")
        raise ValueError(
            f"{type(model).__name__} has no posterior over fixed parameters to compare. Give "
            f"{latent}summary=, a function from a fitted model to {{name: (mean, sd)}}."
        )
    variances = model.covariance_.diagonal(0, -2, -1)
    # With the noise integrated out, the covariance is the scale of a Student t.
    df = getattr(model, "df_", np.inf)
    widening = (1 - 2 / df) ** -0.5 if df > 2 else np.nan
    found = {"coef": (model.coef_, widening * np.sqrt(variances).reshape(model.coef_.shape))}
    if as_fitted(model).fit_intercept:
        found["intercept"] = model.intercept_, widening * model.intercept_std_
    return found
