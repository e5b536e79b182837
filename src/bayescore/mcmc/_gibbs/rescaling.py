"""A second move for a hierarchy's spread, which carries the levels with it.

Given its levels a spread can hardly move, where the data say little about them. Given their
standardised values it can, so the two moves together mix well in either case (Yu and Meng 2011).
"""

from bayescore.mcmc._arrays.algebra import added, summed
from bayescore.mcmc._arrays.nodes import ONE, Node, leaf, substitute
from bayescore.mcmc._arrays.program import Assign, Search, Statement
from bayescore.mcmc._arrays.structure import linear
from bayescore.mcmc._gibbs.precision import Rows, slopes
from bayescore.mcmc._gibbs.searches import Slices
from bayescore.mcmc._gibbs.update import Update, failure
from bayescore.mcmc._models.laws import Normal
from bayescore.mcmc._models.network import Factor, log_density
from bayescore.mcmc._models.supports import Interval

_FEW_ROWS = 20  # for each level. With more, a search over the rows costs more than it gains.


def _parabola(child: Factor, levels: Node, gaps: Node, growth: Node) -> Node | None:
    """The change in a Gaussian factor when the levels move by ``growth`` times the gaps."""
    form = child.law.quadratic(child.value)
    if not form or form.auxiliary or not isinstance(form.weights, Node):
        return None
    if any(levels in x.leaves for x in form.given) or levels not in form.predictor.leaves:
        return None
    if not (terms := linear(form.predictor, levels)):
        return None
    slope = slopes(Rows(form, terms, n := child.law.n), gaps)
    return growth * (
        summed(form.force * slope, n) - growth / 2 * summed(slope * slope * form.weights, n)
    )


def rescaled(
    own: Factor, levels: Factor, touching: dict[Node, list[Factor]], rate: Node
) -> Slices | None:
    """The move, if ``own`` is a number that sets the one spread of some normal ``levels``."""
    (support, _), law = own.domain, levels.law
    if own.leaf.size > 1 or not isinstance(support, Interval) or type(law) is not Normal:
        return None
    mean, precision = law.parameters
    if levels.has_data or precision.size > 1 or own.leaf not in precision.leaves - mean.leaves:
        return None
    moved = leaf("coordinate", 1)
    value, jacobian = support.bound(moved, 1)
    gaps = levels.leaf - mean
    ratio = (precision / substitute(precision, {own.leaf: value})) ** 0.5
    values = {own.leaf: value, levels.leaf: mean + gaps * ratio}
    parts = [part for part, _ in jacobian]
    for factor in dict.fromkeys(touching[own.leaf] + touching[levels.leaf]):
        if factor is levels:  # its density cancels the Jacobian of the levels
            continue
        if own.leaf not in factor.leaves and (
            change := _parabola(factor, levels.leaf, gaps, ratio - 1)
        ):
            parts.append(change)
        elif levels.leaf in factor.leaves and factor.law.n > _FEW_ROWS * levels.leaf.size:
            return None
        else:
            parts.append(log_density([factor.given(values)]))
    widths = leaf(f"width of {own.name} with {levels.name}", 1)
    statements: list[Statement] = [
        Assign({moved: support.free(own.leaf, 1)}, failure([own])),
        Search("slice", moved, added(parts), 1, (widths, ONE, rate), ""),
        Assign(values, failure([own, levels])),
    ]
    update = Update([own], f"a slice that rescales {levels.name!r}", statements, carried=(levels,))
    return Slices(update, moved, widths, ONE)
