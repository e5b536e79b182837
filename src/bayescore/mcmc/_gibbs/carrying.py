"""Second moves that carry a hierarchy's levels along (Yu and Meng 2011).

Given its levels a spread can hardly move, where the data say little about them. Nor can an
intercept that is added to them, where the data say much. With the levels carried along, both can.
"""

from bayescore.mcmc._arrays.algebra import added, summed
from bayescore.mcmc._arrays.nodes import ONE, Node, each, leaf, ordered, substitute
from bayescore.mcmc._arrays.program import Assign, Search, Statement
from bayescore.mcmc._arrays.structure import linear
from bayescore.mcmc._gibbs.precision import slopes
from bayescore.mcmc._gibbs.searches import Slices, sliced
from bayescore.mcmc._gibbs.update import Update, failure, listed
from bayescore.mcmc._models.laws import Normal
from bayescore.mcmc._models.network import Factor, log_density
from bayescore.mcmc._models.supports import REAL, TINY, Interval

_FEW_ROWS = 20  # for each level. With more, a search over the rows costs more than it gains.
_MOST_CARRIED = 300  # variables, each of which may depend on all that came before


def _parabola(child: Factor, levels: Node, gaps: Node, growth: Node) -> Node | None:
    """The change in a Gaussian factor when the levels move by ``growth`` times the gaps."""
    form = child.law.quadratic(child.value)
    if not form or form.auxiliary or not isinstance(form.weights, Node):
        return None
    if any(levels in x.leaves for x in form.given) or levels not in form.predictor.leaves:
        return None
    if not (terms := linear(form.predictor, levels)):
        return None
    slope = slopes(terms, n := child.law.n, gaps)
    return growth * (
        summed(form.force * slope, n) - growth / 2 * summed(slope * slope * form.weights, n)
    )


def _has_spread(levels: Factor, own: Node) -> bool:
    if levels.has_data or type(levels.law) is not Normal:
        return False
    mean, precision = levels.law.parameters
    return precision.size == 1 and own in precision.leaves - mean.leaves


def rescaled(
    own: Factor, children: list[Factor], touching: dict[Node, list[Factor]], rate: Node
) -> Slices | None:
    """The move, if ``own`` is a number that sets the spread of some of these normal children."""
    support, levels = own.domain[0], [f for f in children if _has_spread(f, own.leaf)]
    if (
        own.leaf.size > 1
        or not isinstance(support, Interval)
        or not 0 < len(levels) <= _MOST_CARRIED
    ):
        return None
    moved = leaf("coordinate", 1)
    value, jacobian = support.bound(moved, 1)
    values, growths = {own.leaf: value}, {}
    for f in levels:
        mean, precision = f.law.parameters
        ratio = (precision / substitute(precision, values)) ** 0.5
        values[f.leaf] = (new := substitute(mean, values)) + (gaps := f.leaf - mean) * ratio
        if new is mean:
            growths[f.leaf] = gaps, ratio - 1
    parts = [part for part, _ in jacobian]
    # The levels' own densities cancel the Jacobian.
    for factor in dict.fromkeys(f for x in values for f in touching[x] if f not in levels):
        first, *others = changed = [x for x in factor.leaves if x in values]
        if not others and first in growths and (part := _parabola(factor, first, *growths[first])):
            parts.append(part)
        elif changed != [own.leaf] and factor.law.n > _FEW_ROWS * sum(x.size for x in changed):
            return None
        else:
            parts.append(log_density([factor.given(values)]))
    widths = leaf(f"width of {own.name} with its levels", 1)
    statements: list[Statement] = [
        Assign({moved: support.free(own.leaf, 1)}, failure([own])),
        Search("slice", moved, added(parts), 1, (widths, ONE, rate), ""),
        Assign(values, failure([own, *levels])),
    ]
    method = f"a slice that rescales {listed(levels)}"
    return Slices(Update([own], method, statements, carried=tuple(levels)), moved, widths, ONE)


def shifted(
    group: list[Factor], levels: Factor, touching: dict[Node, list[Factor]], rate: Node
) -> Slices | None:
    """A slice for those of the group that are added to the levels, which undo all that they can.

    Any shift that is linear in the change is a valid move. This one is the least-squares one.
    """
    sums, leaves = {}, {levels.leaf, *(f.leaf for f in group if f.domain[0] == REAL)}
    for own in (f for f in group if f.leaf in leaves):
        both = {own.leaf, levels.leaf}
        parts = [part for f in touching[own.leaf] for part in f.parts]
        for node in [x for x in ordered(parts, lambda x: x.leaves) if both <= x.leaves][:1]:
            terms, theirs = linear(node, own.leaf) or [], linear(node, levels.leaf) or []
            fixed = not any(x.leaves & leaves for t in terms + theirs for x in t.nodes)
            if terms and fixed and [len(t.offsets) for t in theirs] == [1]:
                sums[own] = terms, theirs[0], node.size

    def shift(values: dict[Node, Node]) -> Node:
        result = levels.leaf
        for own, (terms, term, n) in sums.items():
            scale, where = (
                term.scale * term.matrix.flat(n),
                (n, term.index + term.offsets[0], result.size),
            )
            change = summed(slopes(terms, n, values[own.leaf] - own.leaf) * scale, *where)
            result -= change / each("maximum", summed(scale * scale, *where), TINY)
        return result

    return sliced(list(sums), touching, rate, carried=(levels, shift)) if sums else None
