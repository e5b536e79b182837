"""Predictions averaged over models, by their posterior probabilities."""

from collections.abc import Iterator, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.scoring import total_of_rows
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.distributions._averaged_predictive import AveragedPredictive
from bayescore.distributions._mixture_predictive import MixturePredictive, categorical
from bayescore.selection._candidates import Candidate
from bayescore.selection._models import is_sequence_model, takes, unwrap
from bayescore.selection._scores import class_log_probabilities, row_losses


def own_columns(model: Any, X: Any) -> Any:
    """Of a data frame that has them all, the columns that the model was fitted to."""
    names = getattr(model, "feature_names_in_", None)
    if names is not None and set(names) <= set(getattr(X, "columns", ())):
        return X[list(names)]
    return X


def _same(part: Predictive) -> Predictive:
    return part


class Averaging:
    """The predictions of a :class:`Comparison`.

    X is one table for all the models, or ``{name: table}``. From a data frame, each model takes
    the columns that it was fitted to. An option goes to those models that take it, or as
    ``{name: value}`` to those named.
    """

    _candidates: list[Candidate]
    _logs: Vector

    def _members(self, X: Any) -> Iterator[tuple[float, Candidate, Any]]:
        """Each model of any probability, with the log of that and its own inputs."""
        by_name = isinstance(X, Mapping) and any(each.name in X for each in self._candidates)
        conditional = any(
            each.has_targets and hasattr(each.core, "fit") for each in self._possible()
        )
        for log, each in zip(self._logs, self._candidates, strict=True):
            if log == -np.inf:
                continue
            if not hasattr(each.core, "fit"):
                what = "an estimate of the evidence" if each.is_estimate else "not an estimator"
                raise ValueError(
                    f"{each.name!r} is {what}, and predicts nothing from X. Weight your own "
                    "predictions by probabilities."
                )
            if getattr(each.core, "log_evidence_", None) != each.log_evidence:
                raise ValueError(f"Model {each.name!r} has been fitted since. Call compare again.")
            if by_name and each.name not in X:
                raise ValueError(f"X has no inputs for {each.name!r}; it has {list(X)}.")
            table = own_columns(each.model, X[each.name] if by_name else X)
            if conditional and not (each.has_targets or by_name) and table is X:
                raise ValueError(
                    f"{each.name!r} is a model of the targets themselves, and X holds another "
                    f"model's inputs. Give X as a dict by name, with the targets for {each.name!r}."
                )
            yield log, each, unwrap(each.model, table)[1]

    def _options(self, method: str, given: dict[str, Any]) -> dict[Any, dict[str, Any]]:
        own: dict[Any, dict[str, Any]] = {each.name: {} for each in self._candidates}
        for key, value in given.items():
            takers = [c.name for c in self._candidates if takes(getattr(c.core, method, 0), key)]
            if not takers:
                raise TypeError(f"No model's {method} takes {key}. Leave it out.")
            by_name = value if isinstance(value, Mapping) else dict.fromkeys(takers, value)
            for name, its_value in by_name.items():
                if name not in takers:
                    raise ValueError(f"{key} is given for {name!r}, but only {takers} take it.")
                own[name][key] = its_value
        return own

    @staticmethod
    def _require_same_rows(sizes: dict[Any, int]) -> None:
        if len(set(sizes.values())) > 1:
            raise ValueError(f"Every model must predict the same rows; their numbers are {sizes}.")

    def _require_one_measure(self) -> bool:
        measures = {each.is_discrete: each.name for each in self._possible()}
        if len(measures) > 1:
            raise ValueError(
                f"{measures[True]!r} gives probabilities and {measures[False]!r} densities, which "
                "do not add. Average models of one kind; predict still gives the mean."
            )
        return True in measures

    def _possible(self) -> list[Candidate]:
        return [self._candidates[k] for k in np.flatnonzero(self._logs > -np.inf)]

    @property
    def classes(self) -> np.ndarray:
        """The labels that the columns of :meth:`predict_proba` stand for."""
        first = self._possible()[0]
        for each in self._possible():
            if not each.is_classifier:
                raise AttributeError(f"{each.name!r} is not a classifier, so it has no classes.")
            if list(each.core.classes_) != list(first.core.classes_):
                raise ValueError(
                    f"{first.name!r} has the classes {first.core.classes_} and {each.name!r} has "
                    f"{each.core.classes_}. Fit both to the same labels."
                )
        return np.array(first.core.classes_)

    def predict_log_proba(self, X: Any, **options: Any) -> Matrix:
        """Return the log of the averaged probability of each of ``classes``."""
        members, own = list(self._members(X)), self._options("predict_proba", options)
        for _, each, _ in members:
            if not each.is_classifier:
                raise ValueError(
                    f"{each.name!r} is not a classifier. Use predict_distribution or score_samples."
                )
        _ = self.classes
        parts = {}
        for log, each, table in members:
            if is_sequence_model(each.core):
                # One table, or one for each sequence: either way, a row for each position.
                found = each.core.predict_proba(table, **own[each.name])
                with np.errstate(divide="ignore"):
                    logs = np.log(np.vstack(found) if isinstance(found, list) else found)
            else:
                logs = class_log_probabilities(each.core, table)
            parts[each.name] = log + logs
        self._require_same_rows({name: len(part) for name, part in parts.items()})
        return reduce(np.logaddexp, parts.values())

    def predict_proba(self, X: Any, **options: Any) -> Matrix:
        """Return the averaged probability of each of ``classes``."""
        return np.exp(self.predict_log_proba(X, **options))

    def _classifies(self) -> bool:
        return all(each.is_classifier for each in self._possible())

    def _parts(self, X: Any, options: dict[str, Any]) -> list[Predictive]:
        own, parts = self._options("predict_distribution", options), {}
        for _, each, table in self._members(X):
            if not hasattr(each.core, "predict_distribution"):
                raise ValueError(f"{each.name!r} has no predict_distribution. Use score_samples.")
            parts[each.name] = each.core.predict_distribution(table, **own[each.name])
        self._require_same_rows({name: len(part) for name, part in parts.items()})
        return list(parts.values())

    def predict_distribution(self, X: Any, **options: Any) -> Predictive:
        """Return the mixture of the models' ``predict_distribution``, one for each row."""
        if self._classifies():
            return categorical(self.predict_proba(X, **options))
        parts, logs = self._parts(X, options), self._logs[self._logs > -np.inf]
        discrete = self._require_one_measure()
        normal = all(isinstance(part, NormalPredictive) and part.std().all() for part in parts)
        # Far from the data, a model too improbable for a float may still hold the density.
        if normal and np.exp(logs).all():
            means, stds = np.transpose([(part.mean(), part.std()) for part in parts], (1, 2, 0))
            weights = np.broadcast_to(np.exp(logs), means.shape)
            return MixturePredictive(weights, stats.norm, means, stds)
        builders: list[Any] = [partial(_same, part) for part in parts]
        average: Any = AveragedPredictive(builders, discrete=discrete, log_weights=logs)
        if hasattr(parts[0], "rows"):
            average.rows = parts[0].rows
        return average

    def predict(self, X: Any, return_std: bool = False, **options: Any) -> Any:
        """Return the most probable class, or else the mean, and on request the sd.

        The sd includes the noise and the disagreement between the models.
        """
        if self._classifies():
            if return_std:
                raise ValueError("Labels have no sd. Use predict_proba in place of return_std.")
            best = self.predict_log_proba(X, **options).argmax(axis=1)
            return self.classes[best]
        parts, weights = self._parts(X, options), np.exp(self._logs[self._logs > -np.inf])
        weighted = [(w, part, part.mean()) for w, part in zip(weights, parts, strict=True) if w]
        # Subtract first: the weights' sum is 1 only to rounding, and means may be timestamps.
        origin = max(weighted, key=lambda each: each[0])[2]
        mean = origin + sum(w * (own - origin) for w, _, own in weighted)
        if not return_std:
            return mean
        return mean, np.sqrt(sum(w * (part.var() + (own - mean) ** 2) for w, part, own in weighted))

    def score_samples(self, X: Any, y: ArrayLike | None = None, **options: Any) -> Vector:
        """Return the log of each row's averaged predictive density: of y, or without y of X."""
        own, parts = self._options("log_likelihood", options), {}
        for log, each, table in self._members(X):
            if is_sequence_model(each.core):
                raise ValueError(
                    f"The rows of {each.name!r} are not independent. Use log_likelihood for the "
                    "total, or predict_distribution for one row at a time."
                )
            parts[each.name] = log - row_losses(each.core, table, y, params=own[each.name])
        self._require_one_measure()
        self._require_same_rows({name: len(part) for name, part in parts.items()})
        return reduce(np.logaddexp, parts.values())

    def log_likelihood(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        **options: Any,
    ) -> float:
        """Return the total of :meth:`score_samples`.

        If any model is of sequences, the rows are one observation, and the result is the log of
        the average of the models' likelihoods for all of them.
        """
        if not any(is_sequence_model(each.core) for each in self._possible()):
            return total_of_rows(self.score_samples(X, y, **options), sample_weight)
        if sample_weight is not None:
            raise ValueError("sample_weight needs independent rows, and a model is of sequences.")
        self._require_one_measure()
        own, totals = self._options("log_likelihood", options), []
        states = all(is_sequence_model(each.core) for each in self._possible())
        for log, each, table in self._members(X):
            method, given = each.core.log_likelihood, own[each.name]
            # Beside a regressor, y holds its targets, which an HMM must not take for states.
            if y is not None and (states or each.has_targets) and takes(method, "y"):
                given["y"] = y
            totals.append(log + method(table, **given))
        return float(np.logaddexp.reduce(totals))
