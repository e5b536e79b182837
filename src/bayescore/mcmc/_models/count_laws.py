"""Distributions of counts and labels, as formulas."""

from bayescore.mcmc._arrays.nodes import ONE, ZERO, Node, argument, each, log, random, take
from bayescore.mcmc._arrays.spans import span
from bayescore.mcmc._models.laws import Form, Law, Quadratic, complement, log_gamma
from bayescore.mcmc._models.supports import Counts

_MOST_TRIALS = 30  # a row, on average. A Pólya-gamma draw takes time in proportion.


class Binomial(Law):
    """(trials, p)"""

    title = "binomial"

    @property
    def support(self) -> Counts:
        return Counts(span(self.parameters[0])[1])

    def log_parts(self, x: Node) -> list[Node]:
        trials, p = self.parameters
        ways = [log_gamma(trials + 1), -log_gamma(x + 1), -log_gamma(trials - x + 1)]
        if u := argument(p, "logistic") if trials is ONE else None:
            return [-each("softplus", u * (1 - 2 * x))]
        if u := argument(p, "probit") if trials is ONE else None:
            return [each("log_probit", u * (2 * x - 1))]
        terms = [each("weigh", x, log(p)), each("weigh", trials - x, log(complement(p)))]
        return terms if trials is ONE else ways + terms

    def draw(self) -> Node:
        return random("binomial", self.n, *self.parameters)

    def mean(self) -> Node:
        return self.parameters[0] * self.parameters[1]

    def forms(self, x: Node) -> list[Form]:
        return [Form("beta", self.parameters[1], x, self.parameters[0] - x)]

    def quadratic(self, x: Node) -> Quadratic | None:
        trials, p = self.parameters
        if trials is ONE and (u := argument(p, "probit")):
            sign = 2 * x - 1
            hidden = sign * random("positive_normal", self.n, sign * u)
            return Quadratic(u, hidden - u, ONE, (x,), "truncated normal")
        usual = trials.value.mean() if trials.known else span(trials)[1]
        if usual <= _MOST_TRIALS and (u := argument(p, "logistic")):
            weights = random("polya_gamma", self.n, trials, u)
            return Quadratic(u, x - trials / 2 - weights * u, weights, (x, trials), "Pólya-gamma")
        return None


class Bernoulli(Binomial):
    """(1, p)"""

    title = "Bernoulli"


class Poisson(Law):
    """(rate)"""

    title, support = "Poisson", Counts()

    def log_parts(self, x: Node) -> list[Node]:
        (rate,) = self.parameters
        return [each("weigh", x, log(rate)), -rate, -log_gamma(x + 1)]

    def draw(self) -> Node:
        return random("poisson", self.n, *self.parameters)

    def mean(self) -> Node:
        return self.parameters[0]

    def forms(self, x: Node) -> list[Form]:
        return [Form("gamma", self.parameters[0], x, ONE)]


class Categorical(Law):
    """(rows of probabilities)"""

    title = "categorical"

    @property
    def support(self) -> Counts:
        return Counts(self.parameters[0].width - 1)

    def chance(self, x: Node) -> Node:
        (p,) = self.parameters
        return take(p.table, p.which * p.width + x)

    def log_parts(self, x: Node) -> list[Node]:
        return [log(self.chance(x))]

    def draw(self) -> Node:
        (p,) = self.parameters
        return random("categorical", self.n, p.spread, p.which, k=p.width)

    def forms(self, x: Node) -> list[Form]:
        return [Form("dirichlet", self.chance(x), ONE, ZERO)]
