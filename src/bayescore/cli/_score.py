"""``bayescore score``."""

import argparse
import math
from collections import defaultdict
from typing import Any

import numpy as np

from bayescore._core.scoring import weighted_sum
from bayescore._core.validation import per_row
from bayescore.cli import _traits as traits
from bayescore.cli._answers import best_classes, distributions, has_probabilities, joined
from bayescore.cli._encoding import as_text, per_sequence, stored
from bayescore.cli._models import kind
from bayescore.cli._report import add_json_argument, report
from bayescore.cli._saved import (
    add_model_and_table,
    expected_names,
    inner,
    load_model,
    match_columns,
)
from bayescore.cli._schema import Schema, label_text
from bayescore.cli._stream import Part, Stream
from bayescore.cli._tables import add_reading_options, has_column, open_table, warn_of_empty_rows
from bayescore.cli._wording import InputError

_COVERAGE = 0.95
_MEASURES = """Every model that has one reports its log likelihood, in nats: of the target given the
inputs, or else of the rows. A regression adds rmse, mae, r2 and the share of targets in their 95
percent interval, and a classifier its accuracy."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _MEASURES
    columns = add_model_and_table(parser)
    columns.add_argument("--target", metavar="COLUMN", help="the true values [as in the fit]")
    columns.add_argument("--sample-weight", metavar="COLUMN", help="each row's frequency [1]")
    add_json_argument(parser)
    add_reading_options(parser)


class _Tally:
    """Weighted sums over the parts of a table."""

    def __init__(self, model: Any, stream: Stream) -> None:
        self.model, self.stream, self.schema = model, stream, stream.schema
        self.sums: dict[str, Any] = defaultdict(float)
        self.counts: dict[str, int] = defaultdict(int)
        self._mean: Any = 0.0

    def add(self, part: Part) -> None:
        with self.stream.wording.applied():
            weight = self.stream.per_row(part, "sample_weight", 1.0)
            weight = per_row("sample_weight", weight, len(part), 1.0)
            X, given = self.stream.question(part)
            if traits.is_regressor(self.model):
                self._add_numbers(part, weight, X, given)
            elif traits.is_classifier(self.model):
                self._add_classes(part, weight, X, given)
            elif traits.is_sequential(self.model):
                self._add_sequences(part, X, given)
            elif self.schema.targets:
                self._add_variable(part, weight, X)
            else:
                self.sums["log_likelihood"] += weighted_sum(self.model.score_samples(X), weight)
        self.sums["weight"] += weight.sum()
        self.counts["rows"] += len(part)
        if part.lengths is not None:
            self.counts["sequences"] += len(part.lengths)

    def _truth(self, part: Part) -> np.ndarray:
        values = self.stream.values(part, self.schema.targets)
        for row, j in np.argwhere(np.isnan(values))[:1]:
            raise InputError(
                f"{part.place(row)}, column {self.schema.targets[j].name!r}: the value is missing, "
                f"so the row cannot be scored. {self.stream.gap_remedy}."
            )
        return values

    def _add_numbers(self, part: Part, weight: np.ndarray, X: Any, given: dict) -> None:
        y, found = self._truth(part), distributions(self.model, self.schema, X, given)
        if len(found) != y.shape[1]:
            raise InputError(f"--target must name the model's {len(found)} outputs, in order.")
        errors, covered = np.empty((2, *y.shape))
        for j, distribution in enumerate(found.values()):
            self.sums["log_likelihood"] += weighted_sum(distribution.logpdf(y[:, j]), weight)
            errors[:, j] = y[:, j] - distribution.mean()
            covered[:, j] = _covered(distribution, y[:, j])
        self.sums["squares"] += weight @ errors**2
        self.sums["sizes"] += weight @ np.abs(errors)
        self.sums["covered"] += weight @ covered
        if new := weight.sum():
            # The scatter about the running mean, as targets may be far from zero.
            old, mean = self.sums["weight"], weight @ y / new
            shift = mean - self._mean
            self.sums["scatter"] += weight @ (y - mean) ** 2 + shift**2 * (old * new / (old + new))
            self._mean = self._mean + shift * (new / (old + new))

    def _places(self, part: Part, values: np.ndarray, classes: Any) -> np.ndarray:
        """Where each row's label is among the classes."""
        column = self.schema.targets[0]
        distinct, which = np.unique(values, return_inverse=True)
        labels = as_text(distinct, column) if column.kind == "category" else distinct
        known = {label_text(each): k for k, each in enumerate(classes)}
        places = np.array([known.get(label_text(each), -1) for each in labels])[which]
        for row in np.flatnonzero(places < 0)[:1]:
            raise InputError(
                f"{part.place(row)}, column {column.name!r}: {label_text(labels[which[row]])!r} is "
                f"not among the model's classes, {', '.join(list(known)[:20])}."
            )
        return places

    def _add_chances(self, weight: np.ndarray, logs: np.ndarray, truth: np.ndarray) -> None:
        self.sums["log_likelihood"] += weighted_sum(logs[np.arange(len(truth)), truth], weight)
        self.sums["right"] += weight @ (logs.argmax(axis=1) == truth)

    def _add_classes(self, part: Part, weight: np.ndarray, X: Any, given: dict) -> None:
        model, classes = self.model, np.asarray(self.model.classes_)
        truth = self._places(part, self._truth(part)[:, 0], classes)
        if hasattr(model, "predict_log_proba"):
            return self._add_chances(weight, model.predict_log_proba(X), truth)
        labels = classes[truth]
        best = best_classes(model, X, given, None)
        self.sums["right"] += weight @ (best.astype(object) == labels.astype(object))
        if not traits.is_tagger(model):
            logs = model.estimator_.predict_log_proba(X)
            self.sums["log_likelihood"] += weighted_sum(logs[np.arange(len(truth)), truth], weight)
        elif has_probabilities(model):
            self.sums["log_likelihood"] += self._tagger_total(part, weight, X, labels)

    def _tagger_total(self, part: Part, weight: np.ndarray, X: Any, labels: np.ndarray) -> float:
        lengths: Any = part.lengths
        name = str(self.schema.per_row.get("sample_weight"))
        each = per_sequence(weight, lengths, name, part.place)
        paths = [path.tolist() for path in np.split(labels, np.cumsum(lengths)[:-1])]
        inputs = X if isinstance(X, list) else np.split(X, np.cumsum(lengths)[:-1])
        chosen = np.flatnonzero(each > 0)  # the others may have labels that the fit never saw
        pair = [inputs[k] for k in chosen], [paths[k] for k in chosen]
        return self.model.log_likelihood(*pair, sample_weight=each[chosen]) if len(chosen) else 0.0

    def _add_variable(self, part: Part, weight: np.ndarray, X: Any) -> None:
        name = self.schema.targets[0].name
        variable = next(each for each in self.model.variables if str(each) == name)
        truth = self._places(part, self._truth(part)[:, 0], self.model.states[variable])
        with np.errstate(divide="ignore"):
            self._add_chances(weight, np.log(self.model.predict_proba(X, variable)), truth)

    def _add_sequences(self, part: Part, X: Any, given: dict) -> None:
        self.sums["log_likelihood"] += self.model.log_likelihood(X, **given)
        if self.schema.targets:
            states = self.stream.values(part, self.schema.targets)[:, 0]
            self.sums["labelled"] += np.count_nonzero(states >= 0)
            self.sums["right"] += np.count_nonzero(joined(self.model.predict(X, **given)) == states)

    def add_whole(self) -> None:
        """An HMM streams its rows itself, however long a sequence is."""
        schema = self.schema
        with self.stream.spooled() as table, self.stream.wording.applied():
            self.stream.wording.place = table.place
            given = {"covariates": stored(table, schema.covariates)} if schema.covariates else {}
            X = stored(table, schema.inputs)
            self.model.feature_names_in_ = np.array(X.columns, object)
            total = self.model.log_likelihood(X, lengths=table.lengths, **given)
        self.sums.update(log_likelihood=total, weight=len(table))
        count = 1 if table.lengths is None else len(table.lengths)
        self.counts.update(rows=len(table), sequences=count)

    def facts(self) -> dict[str, Any]:
        sums, found = self.sums, dict[str, Any](self.counts)
        if not (weight := sums["weight"]):
            raise ValueError("Every --sample-weight is zero; at least one must be positive.")
        if "sample_weight" in self.schema.per_row:
            found["total_weight"] = weight
        if "log_likelihood" in sums:
            found["log_likelihood"] = sums["log_likelihood"]
            found["mean_log_likelihood"] = sums["log_likelihood"] / weight
        if "right" in sums and (labelled := sums.get("labelled", weight)):
            found["accuracy"] = sums["right"] / labelled
        if "squares" in sums:
            varied = np.where(sums["scatter"] > 0, sums["scatter"], math.nan)
            each = {
                "rmse": np.sqrt(sums["squares"] / weight),
                "mae": sums["sizes"] / weight,
                "r2": 1 - sums["squares"] / varied,
                "coverage_95": sums["covered"] / weight,
            }
            found |= {name: v[0] if len(v) == 1 else v for name, v in each.items()}
        return found


def _covered(distribution: Any, y: np.ndarray) -> np.ndarray:
    """Whether y is in the central interval. Two values of the cdf cost less than its inverse."""
    tail = (1 - _COVERAGE) / 2
    return (distribution.cdf(y) >= tail) & (distribution.cdf(np.nextafter(y, -np.inf)) < 1 - tail)


def _check_target(model: Any, schema: Schema, given: str | None) -> None:
    if traits.is_supervised(model) and not schema.targets:
        raise ValueError("The model does not know the name of its target. Give --target COLUMN.")
    if given and not (
        traits.is_supervised(model) or traits.is_network(model) or traits.package(model) == "hmm"
    ):
        raise ValueError(f"A {kind(model)} models the rows themselves, so it takes no --target.")


def run(arguments: argparse.Namespace) -> None:
    model = load_model(arguments)
    names = [*expected_names(model, arguments), arguments.target]
    with open_table(arguments, names, can_drop=not traits.is_sequential(inner(model))) as source:
        schema = match_columns(model, source, arguments)
        _check_target(model, schema, arguments.target)
        is_hmm = traits.package(model) == "hmm"
        if is_hmm:
            schema.targets = [each for each in schema.targets if has_column(source, each.name)]
        allowances = arguments.ignore_unknown, arguments.drop_incomplete
        tally = _Tally(model, Stream(model, source, schema, [], *allowances))
        if is_hmm and not (schema.targets or (schema.covariates and arguments.ignore_unknown)):
            tally.add_whole()
        else:
            tally.stream.each("scoring", tally.add)
    if traits.is_sequential(model):
        warn_of_empty_rows(source, "The rows around them count as neighbours.")
    report(tally.facts(), arguments)
