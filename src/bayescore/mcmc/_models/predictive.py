"""What is computed for each draw of a trace, or from the prior alone."""

from collections.abc import Iterable

import numpy as np

from bayescore._core.arrays import Matrix
from bayescore._core.memory import require_memory
from bayescore._core.workers import blocks
from bayescore.mcmc._arrays.algebra import added, join
from bayescore.mcmc._arrays.nodes import ZERO, Node, constant, take
from bayescore.mcmc._arrays.program import Assign, Load, Program, Statement, stores
from bayescore.mcmc._models.joint_laws import MultivariateNormal
from bayescore.mcmc._models.laws import Law
from bayescore.mcmc._models.network import Derived, Network, Variable, sized, unknowns
from bayescore.mcmc._names import Arrays, spans
from bayescore.mcmc._trace import Trace


def forward(name: str, leaf: Node, law: Law) -> Assign:
    """Draw a variable from its own distribution."""
    if (draw := law.draw()) is None:
        raise ValueError(
            f"{name!r} has a flat prior, and here no data to inform it, so it has no draws."
        )
    return Assign(
        {leaf: draw},
        f"A draw of {name!r} is not finite, as a parameter was out of range or overflowed. Narrow "
        "the priors that it depends on.",
    )


def loads(trace: Trace, wanted: Iterable[Derived]) -> list[Statement]:
    if not isinstance(trace, Trace):
        raise TypeError(f"A Trace is needed; got a {type(trace).__name__}.")
    where = spans(trace._shapes)
    for name, shape, _ in (wanted := list(wanted)):
        if name not in where:
            raise ValueError(f"The trace lacks {name!r}. Sample again, with it in keep=.")
        if trace._shapes[name] != shape:
            raise ValueError(
                f"{name!r} has shape {shape} in the model, and {trace._shapes[name]} in the trace."
            )
    return [Load(node, where[name].start) for name, _, node in wanted]


def over_rows(
    program: Program,
    generator: np.random.Generator | None,
    n: int,
    width: int,
    source: Matrix | None = None,
) -> Matrix:
    require_memory(n * width, f"{n:,} draws of {width:,} values", "Use fewer draws.")
    run, result = program.start({}), np.empty((n, width))
    source = None if source is None else np.ascontiguousarray(source)
    for rows in blocks(n, 2**22 // (program.size + 1) + 1):  # between which Ctrl-C gets in
        run(generator, rows.start, rows.stop, source=source, sink=result)
    return result


def _named(rows: Matrix, lead: tuple[int, ...], items: list[Derived]) -> Arrays:
    where = spans({item.name: item.shape for item in items})
    return {name: rows[:, where[name]].reshape(lead + shape) for name, shape, _ in items}


def _for_each_draw(
    trace: Trace,
    body: list[Statement],
    items: list[Derived],
    generator: np.random.Generator | None,
) -> Arrays:
    nodes, source = sized(items), trace.draws.reshape(-1, trace.draws.shape[2])
    width = sum(size for _, size in nodes)
    rows = over_rows(Program(body, stores(nodes)), generator, len(source), width, source)
    return _named(rows, trace.draws.shape[:2], items)


def prior_predictive(network: Network, n: int, generator: np.random.Generator) -> Arrays:
    if not network.variables:
        raise ValueError("The model has no variables.")
    items = [Derived(v.name, v.shape, v.leaf) for v in network.variables] + network.derived
    body, nodes = [forward(v.name, v.leaf, v.law) for v in network.variables], sized(items)
    rows = over_rows(Program(body, stores(nodes)), generator, n, sum(size for _, size in nodes))
    return _named(rows, (n,), items)


def needed_loads(network: Network, trace: Trace, leaves: Iterable[Node]) -> list[Statement]:
    wanted = set(leaves)
    factors = [f for f in unknowns(network.factors) if f.leaf in wanted]
    return loads(trace, [Derived(f.name, f.shape, f.leaf) for f in factors])


def _observed(network: Network) -> list[Variable]:
    if not (found := [v for v in network.variables if v.observed is not None]):
        raise ValueError("The model has no observed variable.")
    return found


def posterior_predictive(
    network: Network, trace: Trace, redraw: list[str], generator: np.random.Generator
) -> Arrays:
    named = {v.name: v for v in network.variables}
    for name in [name for name in redraw if name not in named][:1]:
        raise ValueError(f"redraw has {name!r}, which is not among {list(named)!r:.400}.")
    fresh = {named[name].leaf for name in redraw}
    for v in network.variables:
        if v.observed is None and v.law.leaves & fresh:
            fresh.add(v.leaf)
    data = {own: value for own, value in network.data.items() if own not in fresh}
    wanted = {v.name for v in _observed(network)} if not redraw or network.data else set()
    chosen = [v for v in network.variables if v.name in wanted or v.leaf in fresh]
    laws = [v.law.given(data) for v in chosen]
    body = needed_loads(network, trace, set().union(*(law.leaves for law in laws)) - fresh)
    body += [forward(v.name, v.leaf, law) for v, law in zip(chosen, laws, strict=True)]
    return _for_each_draw(
        trace, body, [Derived(v.name, v.shape, v.leaf) for v in chosen], generator
    )


def _pointwise(variable: Variable, observed: np.ndarray, law: Law) -> Derived:
    rows = observed.reshape(law.n, -1)
    gaps, pieces, cells = np.isnan(rows), [(ZERO, 1)], np.zeros(law.n)
    complete, partial = ~gaps.any(axis=1), gaps.any(axis=1) & ~gaps.all(axis=1)
    for chosen in map(np.flatnonzero, (complete, partial)):
        if len(chosen):
            own, x = law.rows(chosen), constant(np.nan_to_num(rows[chosen]))
            if isinstance(own, MultivariateNormal) and gaps[chosen].any():
                node = own.marginal(x, gaps[chosen])
            else:
                node = added(own.log_parts(x))
            cells[chosen] = sum(n for _, n in pieces) + np.arange(len(chosen))
            pieces.append((node, len(chosen)))
    shape = variable.shape[: len(variable.shape) - law.n_axes]
    return Derived(variable.name, shape, take(join(pieces), cells))


def pointwise_log_likelihood(network: Network, trace: Trace) -> Arrays:
    items = [
        _pointwise(v, v.observed, v.law.given(network.data))
        for v in _observed(network)
        if v.observed is not None
    ]
    body = needed_loads(network, trace, set().union(*(item.node.leaves for item in items)))
    return _for_each_draw(trace, body, items, None)
