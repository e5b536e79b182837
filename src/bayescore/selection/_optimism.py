"""Generalisation error as the training error plus its optimism: the jackknife and the bootstrap."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Vector
from bayescore._core.validation import Seed, check_choice, check_count
from bayescore.selection._clones import Refitter
from bayescore.selection._mean_loss import ErrorEstimate, Tally, mean_loss
from bayescore.selection._models import is_sequence_model
from bayescore.selection._resampling import Sample, Split, bootstrap_splits
from bayescore.selection._scores import Loss

# The no-information error takes all pairs of inputs and targets, or about this many.
_PAIRS = 20_000


def jackknife(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    n_blocks: int | None = None,
    loss: Loss = "log",
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    params: Mapping[str, Any] | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> ErrorEstimate:
    """Return the training error plus the jackknife estimate of its optimism.

    Row i contributes L(i | all) + L(i | all but i) − mean over j of L(i | all but j). One row or
    group is deleted at a time, or with ``n_blocks`` one of that many random blocks of them. The
    other arguments are those of :func:`k_fold`.
    """
    refitter = Refitter(model, random_state, n_jobs)
    sample = Sample(model, X, y, loss, groups, sample_weight, params)
    members, rows = sample.members("jackknife"), sample.rows
    if n_blocks is not None:
        if check_count("n_blocks", n_blocks, 2) > len(members):
            raise ValueError(
                f"n_blocks must be at most the {len(members)} rows or groups; got {n_blocks}."
            )
        parts = np.array_split(refitter.generator.permutation(len(members)), n_blocks)
        members = [np.concatenate([members[i] for i in part]) for part in parts]

    def job(copy: Any, deleted: Indices) -> Vector:
        return sample.losses(sample.fit(copy, np.setdiff1d(rows, deleted)), rows)

    losses, shares = np.zeros(len(sample)), sample.weights / sample.weights.sum()
    losses[rows] = sample.losses(sample.fit(refitter.copy(), rows), rows)
    for found, deleted in zip(refitter.map(job, members), members, strict=True):
        with np.errstate(invalid="ignore"):
            losses[rows] += (np.isin(rows, deleted) - shares[deleted].sum()) * found
        losses[rows[np.isinf(found)]] = np.inf
    return mean_loss(
        "jackknife", loss, np.where(np.isnan(losses), np.inf, losses), sample.weights, sample.units
    )


def _no_information(sample: Sample, fitted: Any, generator: np.random.Generator) -> float:
    """The mean loss if targets were independent of inputs."""
    rows, count = sample.rows, len(sample.rows)
    if count**2 <= _PAIRS:
        first, second = np.repeat(rows, count), np.tile(rows, count)
    else:
        first = np.tile(rows, -(-_PAIRS // count))
        second = generator.permutation(first)
    weights = sample.weights[first] * sample.weights[second]
    return float(np.average(sample.losses(fitted, first, second), weights=weights))


def _out_of_bag_share(train: float, out_of_bag: float, no_information: float) -> float:
    """The share of the way from the training error to the out-of-bag one that .632+ goes."""
    if not train < min(out_of_bag, no_information) or not np.isfinite([train, out_of_bag]).all():
        return 0.632
    capped = min(out_of_bag, no_information) - train
    rate = capped / (no_information - train)
    return 0.632 + capped / (out_of_bag - train) * 0.368 * 0.632 * rate / (1 - 0.368 * rate)


def bootstrap(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    n_resamples: int = 200,
    rule: str = ".632+",
    loss: Loss = "log",
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    params: Mapping[str, Any] | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> ErrorEstimate:
    """Return a blend of the training error and the error on rows that resamples leave out.

    ``rule="out_of_bag"`` is the second alone, and ".632" gives it that weight. ".632+" raises the
    weight as the out-of-bag error nears that of targets paired with inputs at random. Density and
    sequence models have no such pairs, so they get ".632", and ``method`` in the result says so.
    Rows, or whole groups, are drawn with replacement. The other arguments are those of
    :func:`k_fold`.
    """
    refitter = Refitter(model, random_state, n_jobs)
    sample = Sample(model, X, y, loss, groups, sample_weight, params)
    check_choice("rule", rule, (".632+", ".632", "out_of_bag"))
    splits = bootstrap_splits(sample, check_count("n_resamples", n_resamples), refitter.generator)

    def job(copy: Any, split: Split) -> tuple[Indices, Vector]:
        return split.test, sample.losses(sample.fit(copy, split.train), split.test)

    tally = Tally(len(sample))
    for rows, found in refitter.map(job, (split for split in splits if len(split.test))):
        tally.add(rows, found)
    losses, weights = tally.means, sample.weights * (tally.counts > 0)
    if not weights.any():
        raise ValueError(f"No resample left a row out. Raise n_resamples (now {n_resamples}).")
    if rule == ".632+" and (y is None or is_sequence_model(model)):
        rule = ".632"
    if rule != "out_of_bag":
        fitted, train = sample.fit(refitter.copy(), sample.rows), np.zeros(len(sample))
        train[sample.rows], share = sample.losses(fitted, sample.rows), 0.632
        with np.errstate(invalid="ignore"):  # mean_loss reports infinite losses
            if rule == ".632+":
                seen, unseen = np.average([train, losses], axis=1, weights=weights)
                unrelated = _no_information(sample, fitted, refitter.generator)
                share = _out_of_bag_share(seen, unseen, unrelated)
            losses = share * losses + (1 - share) * train
    return mean_loss(f"bootstrap, {rule}", loss, losses, weights, sample.units)
