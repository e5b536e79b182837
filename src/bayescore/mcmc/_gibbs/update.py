"""What every way of drawing a variable comes to."""

from dataclasses import dataclass, field

from bayescore.mcmc._arrays.nodes import Node
from bayescore.mcmc._arrays.program import Statement
from bayescore.mcmc._models.network import Factor


@dataclass
class Update:
    unknowns: list[Factor]
    method: str
    statements: list[Statement]
    #: The conditional mean of a leaf, and its shape.
    means: dict[Node, tuple[Node, tuple[int, ...]]] = field(default_factory=dict)
    carried: tuple[Factor, ...] = ()  # other unknowns that it changes


def listed(unknowns: list[Factor]) -> str:
    names = [repr(f.name) for f in unknowns]
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def failure(unknowns: list[Factor]) -> str:
    return (
        f"A draw of {listed(unknowns)} is not finite. The posterior may be improper, or a value "
        "may have overflowed. Give narrower priors, or x0."
    )
