"""Whether evidences are of the same data, so that their ratio means something."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bayescore._core.inputs import as_table
from bayescore._core.rows import digest
from bayescore._core.sparse import canonical_csr
from bayescore._core.validation import per_row
from bayescore._core.workers import blocks
from bayescore.inference._sparse_table import SparseTable
from bayescore.inference._table import Table, frequencies, seen_fingerprint
from bayescore.selection._candidates import Candidate
from bayescore.selection._models import lists_sequences
from bayescore.selection._scores import class_places, count_rows


def _table_fingerprints(values: np.ndarray, weight: Any) -> Iterator[str]:
    """Each digest that some family makes of these numbers, in any release."""
    table = Table(values, 0, weight)
    yield table.fingerprint()
    yield seen_fingerprint((values[rows] for rows in table.pieces), weight)
    seen = table.informative()
    yield seen.fingerprint()
    counts = np.repeat(np.ones(seen.n_rows) if seen.weight is None else seen.weight, table.width)
    yield digest([np.asarray(seen.values), counts])
    yield SparseTable(sparse.csr_array(seen.values), 0, seen.weight).fingerprint()


def is_fitted_to(each: Candidate, data: Any, sample_weight: ArrayLike | None = None) -> bool:
    """Whether ``data``, which are targets or else a table, are what the evidence covers."""
    model, n_rows = each.core, count_rows(data)
    weight = frequencies(sample_weight, n_rows)
    if hasattr(model, "variables") and hasattr(model, "states"):
        # Only here is the package needed, and a network has loaded it.
        from bayescore.graphical._cells import fingerprint

        return fingerprint(model._codes(data), model.states, weight) in each.fingerprints
    if each.is_classifier:
        counts = per_row("sample_weight", sample_weight, n_rows, 1.0)
        codes = class_places(model.classes_, data)[:, None]
        together = seen_fingerprint([codes], counts)
        separately = hashlib.sha256(f"one-vs-rest {together}".encode()).hexdigest()
        return bool({together, separately} & each.fingerprints)
    if sparse.issparse(data):
        stored = canonical_csr("data", data)
        if SparseTable(stored, 0, weight).informative().fingerprint() in each.fingerprints:
            return True
        pieces = (stored[rows].toarray() for rows in blocks(n_rows, 2**17 // stored.shape[1] + 1))
        return seen_fingerprint(pieces, weight) in each.fingerprints
    return any(d in each.fingerprints for d in _table_fingerprints(as_table(data, "data"), weight))


def _strangers(candidates: list[Candidate], known: set[str]) -> list[Candidate]:
    """Those that no chain of shared digests links to ``known``."""
    while linked := [each for each in candidates if each.fingerprints & known]:
        known = known.union(*(each.fingerprints for each in linked))
        candidates = [each for each in candidates if all(each is not one for one in linked)]
    return candidates


def _split(candidates: list[Candidate], quality: str) -> tuple[Any, Any] | None:
    """The names of one that has the quality and one that lacks it, if there are both."""
    names = {getattr(each, quality): each.name for each in reversed(candidates)}
    return (names[True], names[False]) if len(names) == 2 else None


def _require_linked(candidates: list[Candidate]) -> None:
    for each in _strangers(candidates, candidates[0].fingerprints)[:1] if candidates else ():
        raise ValueError(
            f"Models {candidates[0].name!r} and {each.name!r} were fitted to different data, so "
            "their evidences have no ratio. Fit both to the same values, order and sample_weight. "
            "If they were, pass those values as data=, which checks each model against them."
        )


def require_same_data(
    candidates: list[Candidate], data: Any, sample_weight: ArrayLike | None
) -> None:
    if data is None and sample_weight is not None:
        raise ValueError("sample_weight says how data were weighted. Give data too, or neither.")
    known = [each for each in candidates if each.fingerprints]
    if pair := _split(known, "is_joint"):
        raise ValueError(
            f"The evidence of {pair[0]!r} is p(X, y), of the inputs and labels together, and that "
            f"of {pair[1]!r} is not, so they have no ratio. Judge them on held-out rows."
        )
    labels = [each for each in known if each.is_classifier or not each.is_discrete]
    if pair := _split(labels, "is_classifier"):
        raise ValueError(
            f"The evidence of {pair[0]!r} is a probability of labels, and that of {pair[1]!r} "
            "is a density, so they have no ratio. Compare classifiers with classifiers."
        )
    if any(each.is_isolated for each in known):
        _require_linked([each for each in known if each.is_tagger])
        known = [each for each in known if not each.is_isolated]
    if data is None:
        _require_linked(known)
        return
    if any(each.is_tagger and lists_sequences(each.core, data) for each in candidates):
        weight = per_row("sample_weight", sample_weight, len(data), 1.0)
        sample_weight = weight.repeat([len(sequence) for sequence in data])
        data = [label for sequence in data for label in sequence]
    if known and known[0].is_joint:
        raise ValueError(
            f"The evidence of {known[0].name!r} covers X and y together, which data cannot hold. "
            "Leave it out: generative classifiers are checked against each other."
        )
    anchors = [each for each in known if is_fitted_to(each, data, sample_weight)]
    for each in _strangers(known, set().union(*(one.fingerprints for one in anchors)))[:1]:
        raise ValueError(
            f"Model {each.name!r} was fitted to different data than data and sample_weight, or its "
            "evidence covers only some of them, or known states too. Fit every model to the same "
            "rows, in the same order and in one call."
        )


def cautions(candidates: list[Candidate]) -> Iterator[str]:
    """What could not be checked, or is allowed with a reservation."""
    if unknown := [repr(each.name) for each in candidates if not each.fingerprints]:
        yield f"These have no fingerprint, so their data were not checked: {', '.join(unknown)}."
    if isolated := [repr(each.name) for each in candidates if each.is_isolated]:
        yield (
            "These come from files that lack the digest that families share, so their data were "
            f"checked only against other CRFs: {', '.join(isolated)}."
        )
    if pair := _split([each for each in candidates if each.fingerprints], "is_discrete"):
        yield (
            f"{pair[0]!r} gives a probability and {pair[1]!r} a density. They compare only if the "
            "density varies little from one whole number to the next."
        )
