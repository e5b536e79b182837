"""What a comparison reads from a fitted model or an estimate of the evidence."""

import math
from dataclasses import dataclass
from typing import Any

from bayescore.evidence import Evidence
from bayescore.selection._models import is_sequence_model, last_step

_COUNTING_LIKELIHOODS = ("poisson", "binomial", "logit", "probit")
_COUNTING_FAMILIES = ("Bernoulli", "Categorical", "Multinomial", "Poisson", "Boltzmann", "Network")


@dataclass(frozen=True)
class Candidate:
    """``model`` is as it was given, and ``core`` the step of it that has the evidence."""

    name: Any
    model: Any
    core: Any
    log_evidence: float
    error: float | None
    kind: str

    @property
    def is_estimate(self) -> bool:
        return isinstance(self.core, Evidence)

    @property
    def is_classifier(self) -> bool:
        return hasattr(self.core, "classes_")

    @property
    def has_targets(self) -> bool:
        """Whether it predicts a y from X, and is not a model of X itself."""
        of_X = hasattr(self.core, "score_samples") or is_sequence_model(self.core)
        return self.is_classifier or not of_X

    @property
    def is_tagger(self) -> bool:
        return self.is_classifier and is_sequence_model(self.core)

    @property
    def is_isolated(self) -> bool:
        """Whether it is a CRF from a file whose only digest is one that CRFs alone can make."""
        return self.is_tagger and not hasattr(self.core, "_shared_fingerprint")

    @property
    def is_joint(self) -> bool:
        """Whether the evidence is of the inputs and the labels together."""
        return hasattr(self.core, "predict_joint_log_proba")

    @property
    def is_discrete(self) -> bool:
        """Whether the evidence is a probability, and not a density."""
        if self.is_classifier or likelihood_name(self.core) in _COUNTING_LIKELIHOODS:
            return True
        ours = (c.__name__ for c in type(self.core).__mro__ if c.__module__.startswith("bayescore"))
        return any(word in name for name in ours for word in _COUNTING_FAMILIES)

    @property
    def fingerprints(self) -> set[str]:
        """Digests of the data. Any one of them in common shows that two models had the same."""
        names = "data_fingerprint_", "_shared_fingerprint"
        return {digest for name in names if (digest := getattr(self.core, name, None))}


def likelihood_name(model: Any) -> str:
    """The likelihood that the model was fitted with, which its option may no longer be."""
    fitted = getattr(model, "_likelihood_name", None) or getattr(model, "_name", None)
    return str(fitted or getattr(model, "likelihood", "gaussian"))


def candidate(name: Any, model: Any) -> Candidate:
    core = last_step(model)
    if isinstance(core, Evidence):
        value, error, kind = core.log_evidence, core.standard_error, core.kind
    elif hasattr(core, "log_evidence_"):
        value, error = core.log_evidence_, getattr(core, "log_evidence_error_", None)
        kind = getattr(core, "evidence_kind_", "unknown")
    elif hasattr(core, "fit") and type(core).__module__.startswith("bayescore"):
        raise ValueError(
            f"Model {name!r} has no evidence, as this {type(core).__name__} has not been fitted. "
            "Call its fit first."
        )
    else:
        raise TypeError(
            f"Model {name!r} is a {type(core).__name__}, which has no log_evidence_. Give a fitted "
            "model of bayescore, or a result of the functions in bayescore.evidence."
        )
    if value is None:
        raise ValueError(
            f"Model {name!r} has no evidence: {kind.removeprefix('none').lstrip(':, ')}. Fit it so "
            "that it has one, or judge the models on held-out rows."
        )
    if not value < math.inf:
        raise ValueError(f"Model {name!r} has a log evidence of {value}. Estimate it again.")
    return Candidate(name, model, core, float(value), float(error) if error else None, kind)
