"""Conditionals of the gamma, beta, Dirichlet and Wishart families."""

from bayescore.mcmc._arrays.algebra import Stack, added, outer, summed
from bayescore.mcmc._arrays.nodes import ONE, Node, positions, substitute
from bayescore.mcmc._arrays.structure import Monomial, monomial
from bayescore.mcmc._gibbs.update import Update, failure
from bayescore.mcmc._models.joint_laws import Dirichlet, MultivariateNormal, Wishart
from bayescore.mcmc._models.laws import Beta, Flat, Form, Gamma, InverseGamma, Law
from bayescore.mcmc._models.network import Factor
from bayescore.mcmc._models.predictive import forward
from bayescore.mcmc._models.supports import POSITIVE


def _read(kind: str, leaf: Node, factors: list[Factor]) -> list[tuple[Form, Monomial, int]] | None:
    """Each factor as a form of this kind, whose u is a power of the leaf."""
    result = []
    for factor in factors:
        for form in factor.law.forms(factor.value):
            if form.kind == kind and leaf in form.u.leaves - form.a.leaves - form.b.leaves:
                found = monomial(form.u, leaf)
                if found and (found.bare or kind == "gamma"):
                    # A Dirichlet's own form has a term for each element.
                    n = factor.law.size if kind == "dirichlet" else factor.law.n
                    result.append((form, found, n))
                    break
        else:
            return None
    return result


def _gamma(own: Factor, factors: list[Factor]) -> Law | None:
    leaf = own.leaf
    forms = _read("gamma", leaf, factors[isinstance(own.law, Flat) :])
    if not forms or len(powers := {found.power for _, found, _ in forms}) > 1:
        return None
    if (power := powers.pop()) not in (1, -1):
        return None
    a = added(summed(form.a, n, found.index_, leaf.size) for form, found, n in forms)
    b = added(
        summed(form.b * substitute(form.u, {leaf: ONE}), n, found.index_, leaf.size)
        for form, found, n in forms
    )
    return (Gamma if power == 1 else InverseGamma)(leaf.size, a + power, b)


def _counted(kind: str, own: Factor, factors: list[Factor]) -> Law | None:
    size, k = own.leaf.size, own.law.support.width
    if not (forms := _read(kind, own.leaf, factors)):
        return None
    a = 1 + added(summed(form.a, n, found.index_, size) for form, found, n in forms)
    b = 1 + added(summed(form.b, n, found.index_, size) for form, found, n in forms)
    return Beta(size, a, b) if kind == "beta" else Dirichlet(size // k, Stack.of(a, size // k, k))


def _wishart(own: Factor, children: list[Factor]) -> Law | None:
    leaf, count, width = own.leaf, own.law.n, own.law.support.width
    df, rates = own.law.parameters[0], own.law.parameters[1].flat(count)
    for child in children:
        if not (isinstance(law := child.law, MultivariateNormal) and law.by_precision):
            return None
        matrices, gap = law.parameters[1], law.gap(child.value)
        found = monomial(matrices.table, leaf)
        if not found or found.power != 1 or found.index_ is not positions(leaf.size):
            return None
        scale = substitute(matrices.table, {leaf: ONE})
        fits = (matrices.count, matrices.width) == (count, width) and scale.size == 1
        if not fits or leaf in gap.leaves | matrices.which.leaves:
            return None
        gaps = Stack.of(gap, law.n, law.k)
        df += summed(ONE, law.n, matrices.which, count)
        rates += outer(scale, gaps, gaps, law.n, matrices.which, count)
    return Wishart(count, df, Stack.of(rates, count, width))


def conditional_law(own: Factor, factors: list[Factor]) -> Law | None:
    if isinstance(own.law, Wishart):
        return _wishart(own, factors[1:])
    if isinstance(own.law, Dirichlet):
        return _counted("dirichlet", own, factors)
    if own.law.support == POSITIVE:
        return _gamma(own, factors)
    return _counted("beta", own, factors) if own.law.support == Beta.support else None


def conjugate(own: Factor, law: Law) -> Update:
    mean, statement = law.mean(), forward(own.name, own.leaf, law)._replace(failure=failure([own]))
    means = {own.leaf: (mean, own.shape)} if mean else {}
    return Update([own], f"conjugate {law.title}", [statement], means)
