"""Models with hidden variables, which give a log likelihood and a count of free parameters."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from bayescore._core.inputs import as_table
from bayescore.selection._criteria_inputs import require_fitted
from bayescore.selection._criteria_results import InapplicableError
from bayescore.selection._criteria_sources import Counted, Source
from bayescore.selection._criteria_supervised import count_weights

_NO_ROWS = (
    "the model gives no gradients or posterior draws for its rows. Pass your own, as Derivatives "
    "or as a draws x rows array of log likelihoods."
)


class _Likelihood(Source):
    def __init__(self, model: Any, total: float, n_rows: float, count: int) -> None:
        super().__init__(_NO_ROWS)
        self._variational = getattr(model, "evidence_kind_", "") == "lower bound"
        self._total, self._n_rows, self._count = float(total), float(n_rows), int(count)

    @cached_property
    def counted(self) -> Counted:
        if self._variational:
            raise InapplicableError("the fit is variational, not a point. Use its log_evidence_.")
        if not self._n_rows or not math.isfinite(self._total):
            raise InapplicableError("X has no values, or is impossible under the model.")
        return Counted(-self._total / self._n_rows, self._n_rows, self._count)


def _check_same(model: Any, fingerprint: str) -> None:
    """Models that were given their parameters, or fitted in batches, keep no fingerprint."""
    same = getattr(model, "data_fingerprint_", None) in (None, fingerprint)
    require_fitted(model, same, "These data, weights or lengths")


def mixture(model: Any, X: Any, sample_weight: Any = None) -> Source:
    total, table = model._total(X, sample_weight)
    _check_same(model, table.informative().fingerprint())
    return _Likelihood(model, total, table.informative().total_weight, model._n_free())


def latent(model: Any, X: Any, sample_weight: Any = None) -> Source:
    total, table = model._total(X, sample_weight)
    _check_same(model, table.source.fingerprint())
    return _Likelihood(model, total, table.useful_weight, model._n_free())


def experts(model: Any, X: Any, y: Any, sample_weight: Any = None) -> Source:
    from bayescore.mixture._experts import count_free, rows_that_count

    rows = model._rows(X, y, sample_weight, reset=False)
    rows = rows[rows_that_count(rows)]
    _check_same(model, rows.fingerprint())
    k, d = len(model.coef_), count_weights(rows, np.ones(rows.X.shape[1], bool), True)
    total = model.log_likelihood(X, y, sample_weight=sample_weight)
    return _Likelihood(model, total, rows.weight.sum(), count_free(k, d))


def hmm(model: Any, X: Any, y: Any = None, lengths: Any = None, covariates: Any = None) -> Source:
    deviance, count, data = model._penalised(X, y, lengths, covariates)
    _check_same(model, data.fingerprint())
    return _Likelihood(model, -deviance / 2, max(data.n_observed, 1), count)


def _rows_with_values(X: Any) -> int:
    return int(np.count_nonzero(~np.isnan(as_table(X, "X")).all(axis=1)))


def linear_ssm(model: Any, X: Any, lengths: Any = None, covariates: Any = None) -> Source:
    total, count = model.log_likelihood(X, lengths=lengths, covariates=covariates), 0.0
    _check_same(model, model._checked(model._system(), X, lengths, covariates).fingerprint())
    n_rows = _rows_with_values(X)
    if getattr(model, "evidence_kind_", "") == "BIC":
        # The fit keeps its count, net of changes of the states' basis, only in this penalty.
        count = 2 * (total - model.log_evidence_) / math.log(max(n_rows, 2))
        if not (count >= 0 and abs(count - round(count)) < 1e-2):
            return Source("the parameters, lengths or covariates are not those of the fit.")
    return _Likelihood(model, total, n_rows, round(count))


def structural_ssm(model: Any, X: Any, lengths: Any = None, covariates: Any = None) -> Source:
    total = model.log_likelihood(X, lengths=lengths, covariates=covariates)
    data = model._stacked(*model._table(X, lengths, covariates))
    _check_same(model, data.fingerprint())
    return _Likelihood(model, total, _rows_with_values(X), model._n_free(len(data.ends)))
