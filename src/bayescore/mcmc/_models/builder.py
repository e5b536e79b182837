"""Declaring a model's variables."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore.mcmc._arrays.nodes import Node, constant, leaf
from bayescore.mcmc._models import laws
from bayescore.mcmc._models.checks import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Declaration,
    Range,
    check_support,
)
from bayescore.mcmc._models.count_laws import Bernoulli, Binomial, Categorical, Poisson
from bayescore.mcmc._models.expression import Expression, as_expression, inverse
from bayescore.mcmc._models.joint_laws import Dirichlet, MultivariateNormal, Wishart
from bayescore.mcmc._models.network import Derived, Network, Variable, factors_of

Value = Any  # an Expression, numbers, or a list that mixes them
Size = int | tuple[int, ...] | None
Data = ArrayLike | None

# These have a finite density at the ends of their support.
_CLOSED = laws.Exponential, laws.HalfCauchy, laws.HalfNormal, laws.Uniform


class Builder:
    """The half of :class:`Model` that declares variables. One that is refused leaves no mark."""

    def __init__(self) -> None:
        self._network = Network()

    def _claim(self, name: str) -> None:
        if not (isinstance(name, str) and name):
            raise TypeError(f"The first argument is the variable's name; got {name!r:.200}.")
        if name in self._network.names:
            raise ValueError(f"The name {name!r} is already in use in this model.")

    def _declare(self, name: str, shape: Size, observed: Data) -> Declaration:
        self._claim(name)
        return Declaration(self, name, shape, observed)

    def _add(self, new: Declaration, law: laws.Law) -> Expression:
        network, name = self._network, new.name
        given = law.given(network.data)
        if new.observed is not None:
            closed = isinstance(law, _CLOSED)
            what = f"The data of {name!r}"
            check_support(what, new.observed, given.support, closed=closed, gaps=True)
        variable = Variable(
            name, new.shape, leaf(name, law.size, law.support.span), law, new.observed
        )
        factors, value = factors_of(variable, given)
        for factor in factors:
            self._claim(factor.name)
            new.check_density(factor)
        network.variables.append(variable)
        network.factors += factors
        network.names |= {name: new.shape} | {f.name: f.shape for f in factors if f.imputed}
        if new.observed is not None:
            network.data[variable.leaf] = value
        return Expression(variable.leaf, new.shape, self, name)

    def _scalar(self, kind: type[laws.Law], new: Declaration, **given: Expression) -> Expression:
        n, nodes = new.fit((), **{role: (x, 0) for role, x in given.items()})
        return self._add(new, kind(n, *nodes))

    def _positive(
        self, kind: type[laws.Law], name: str, shape: Size, observed: Data, **given: Value
    ) -> Expression:
        new = self._declare(name, shape, observed)
        checked = {role: new.parameter(role, x, POSITIVE) for role, x in given.items()}
        return self._scalar(kind, new, **checked)

    def normal(
        self,
        name: str,
        mean: Value,
        *,
        sd: Value = None,
        variance: Value = None,
        precision: Value = None,
        shape: Size = None,
        observed: Data = None,
    ) -> Expression:
        """A normal variable, with one of ``sd``, ``variance`` and ``precision``."""
        new = self._declare(name, shape, observed)
        mean, spread = new.parameter("mean", mean), new.precision(sd, variance, precision)
        return self._scalar(laws.Normal, new, mean=mean, spread=spread)

    def half_normal(
        self,
        name: str,
        *,
        sd: Value = None,
        variance: Value = None,
        precision: Value = None,
        shape: Size = None,
        observed: Data = None,
    ) -> Expression:
        """The absolute value of a normal with mean 0 and this spread."""
        new = self._declare(name, shape, observed)
        mean, spread = new.parameter("mean", 0), new.precision(sd, variance, precision)
        return self._scalar(laws.HalfNormal, new, mean=mean, spread=spread)

    def log_normal(
        self,
        name: str,
        mean: Value,
        *,
        sd: Value = None,
        variance: Value = None,
        precision: Value = None,
        shape: Size = None,
        observed: Data = None,
    ) -> Expression:
        """A variable whose logarithm is normal with this mean and spread."""
        new = self._declare(name, shape, observed)
        mean, spread = new.parameter("mean", mean), new.precision(sd, variance, precision)
        return self._scalar(laws.LogNormal, new, mean=mean, spread=spread)

    def student_t(
        self,
        name: str,
        df: Value,
        mean: Value,
        *,
        sd: Value = None,
        variance: Value = None,
        precision: Value = None,
        shape: Size = None,
        observed: Data = None,
    ) -> Expression:
        """mean + sd × t(df). The spread is that of the normal which it nears as df grows."""
        new = self._declare(name, shape, observed)
        df, mean = new.parameter("df", df, POSITIVE), new.parameter("mean", mean)
        spread = new.precision(sd, variance, precision)
        return self._scalar(laws.StudentT, new, df=df, mean=mean, spread=spread)

    def half_cauchy(
        self, name: str, scale: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """A positive variable with density ∝ 1 / (1 + (x / scale)²)."""
        return self._positive(laws.HalfCauchy, name, shape, observed, scale=scale)

    def gamma(
        self, name: str, alpha: Value, rate: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """A positive variable with density ∝ x^(alpha - 1) exp(-rate x)."""
        return self._positive(laws.Gamma, name, shape, observed, alpha=alpha, rate=rate)

    def inverse_gamma(
        self, name: str, alpha: Value, scale: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """A positive variable with density ∝ x^(-alpha - 1) exp(-scale / x)."""
        return self._positive(laws.InverseGamma, name, shape, observed, alpha=alpha, scale=scale)

    def exponential(
        self, name: str, rate: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """A positive variable with density ∝ exp(-rate x)."""
        return self._positive(laws.Exponential, name, shape, observed, alpha=1, rate=rate)

    def beta(
        self, name: str, alpha: Value, beta: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """A variable between 0 and 1 with density ∝ x^(alpha - 1) (1 - x)^(beta - 1)."""
        return self._positive(laws.Beta, name, shape, observed, alpha=alpha, beta=beta)

    def uniform(
        self, name: str, low: Value, high: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """A variable that is uniform between ``low`` and ``high``."""
        new = self._declare(name, shape, observed)
        low, high = new.parameter("low", low), new.parameter("high", high)
        n, (below, above) = new.fit((), low=(low, 0), high=(high, 0))
        if (width := above - below).known and width.value.min() <= 0:
            raise ValueError(f"The low of {name!r} must be under its high.")
        return self._add(new, laws.Uniform(n, below, above))

    def flat(
        self, name: str, *, low: float | None = None, high: float | None = None, shape: Size = None
    ) -> Expression:
        """An unknown with a constant density, above ``low`` or below ``high`` if one is given.

        The prior is improper, so the model has no evidence and no prior draws.
        """
        new = self._declare(name, shape, None)
        if low is not None and high is not None:
            raise ValueError(f"With both low and high, make {name!r} uniform.")
        ends = [-math.inf, math.inf]
        for place, (role, end) in enumerate({"low": low, "high": high}.items()):
            if end is not None:
                if (value := new.parameter(role, end)._values()) is None or value.size > 1:
                    raise ValueError(f"The {role} of {name!r} must be one number.")
                ends[place] = value.item()
        return self._add(new, laws.Flat(math.prod(new.shape), *map(constant, ends)))

    def bernoulli(
        self, name: str, p: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """1 with probability p, or else 0."""
        new = self._declare(name, shape, observed)
        n, p = new.parameter("n", 1), new.parameter("p", p, PROBABILITY)
        return self._scalar(Bernoulli, new, n=n, p=p)

    def binomial(
        self, name: str, n: Value, p: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """The successes in n trials, each with probability p."""
        new = self._declare(name, shape, observed)
        n, p = new.parameter("n", n, COUNT), new.parameter("p", p, PROBABILITY)
        return self._scalar(Binomial, new, n=n, p=p)

    def poisson(
        self, name: str, rate: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """A count with mean ``rate``."""
        new = self._declare(name, shape, observed)
        return self._scalar(Poisson, new, rate=new.parameter("rate", rate, NON_NEGATIVE))

    def categorical(
        self, name: str, p: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """A label from 0 to k - 1, with the probabilities on the last axis of p.

        Numbers must sum to 1. An expression is divided by its sum.
        """

        def is_simplex(table: Node, k: int) -> bool:
            own = (v.law for v in self._network.variables if v.leaf is table)
            return any(isinstance(law, Dirichlet) and law.support.width == k for law in own)

        new = self._declare(name, shape, observed)
        n, (rows,) = new.fit((), p=(new.probabilities(p, is_simplex), 1))
        return self._add(new, Categorical(n, rows))

    def dirichlet(
        self, name: str, alpha: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """Probabilities along the last axis, with density ∝ Π x^(alpha - 1)."""
        new = self._declare(name, shape, observed)
        alpha = new.parameter("alpha", alpha, POSITIVE)
        if not alpha.ndim and new.shape:
            alpha = alpha * np.ones(new.shape[-1])
        if alpha.shape[-1:] in [(), (1,)]:
            raise ValueError(f"The alpha of {name!r} needs at least two values; got {alpha.shape}.")
        n, (rows,) = new.fit(alpha.shape[-1:], alpha=(alpha, 1))
        return self._add(new, Dirichlet(n, rows))

    def multivariate_normal(
        self,
        name: str,
        mean: Value,
        *,
        covariance: Value = None,
        precision: Value = None,
        shape: Size = None,
        observed: Data = None,
    ) -> Expression:
        """Normal vectors along the last axis, with one of ``covariance`` and ``precision``."""
        new = self._declare(name, shape, observed)
        role, value = new.spread(covariance=covariance, precision=precision)
        mean, matrices = new.parameter("mean", mean), new.matrices(role, value)
        event = matrices.shape[-1:]
        if mean.shape[-1:] not in [(), (1,), event]:
            raise ValueError(
                f"The mean of {name!r} has shape {mean.shape}, and its {role} {matrices.shape}."
            )
        mean = mean if mean.shape[-1:] == event else mean + np.zeros(event)
        n, stacks = new.fit(event, mean=(mean, 1), **{role: (matrices, 2)})
        return self._add(new, MultivariateNormal(n, stacks[0], stacks[1], role == "precision"))

    def wishart(
        self, name: str, df: Value, scale: Value, *, shape: Size = None, observed: Data = None
    ) -> Expression:
        """Positive definite matrices on the last two axes, with mean df × scale."""
        new = self._declare(name, shape, observed)
        scale = new.matrices("scale", scale)
        df = new.parameter("df", df, Range(f"above {scale.shape[-1] - 1}", scale.shape[-1] - 1))
        n, given = new.fit(scale.shape[-2:], df=(df, 0), scale=(inverse(scale), 2))
        return self._add(new, Wishart(n, *given))

    def deterministic(self, name: str, value: Value) -> Expression:
        """Name an expression, so that traces keep it."""
        x = self._declare(name, None, None).parameter("value", value)
        self._network.derived.append(Derived(name, x.shape, x._node))
        self._network.names[name] = x.shape
        named = x._alike(x._rows, x.shape, self)
        named._name = name
        return named

    def constant(self, values: ArrayLike) -> Expression:
        """Data as an expression, which a variable can index: ``m.constant([0.1, 0.9])[z]``."""
        return as_expression(values, "A constant")
