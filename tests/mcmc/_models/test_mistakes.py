"""A mistake is refused where it is written, with the variable's name."""

import math

import numpy as np
import pandas as pd
import pytest

from bayescore import mcmc

NAN, EYE = np.nan, np.eye(2)
OTHER = mcmc.Model().normal("stranger", 0, sd=1)

MISTAKES = [
    (lambda m, a, z: m.normal("a", 0, sd=1), "'a' is already in use"),
    (lambda m, a, z: m.deterministic("z", a), "'z' is already in use"),
    (lambda m, a, z: m.normal("k", 0, sd=1, observed=[1, NAN]), "'k_missing' is already in use"),
    (lambda m, a, z: m.normal(0, 1, sd=1), "first argument is the variable's name"),
    (lambda m, a, z: m.normal("y", OTHER, sd=1), "mean of 'y' is 'stranger'.*another model"),
    (lambda m, a, z: a + OTHER, "'stranger' belongs to another model than 'a'"),
    (lambda m, a, z: m.normal("y", 0), "'y' needs exactly one of sd="),
    (lambda m, a, z: m.normal("y", 0, sd=1, variance=1), "'y' needs exactly one"),
    (lambda m, a, z: m.normal("y", 0, sd=[1, 0]), r"sd of 'y' must be positive; got 0.0 at \[1\]"),
    (lambda m, a, z: m.normal("y", 0, sd=a), "sd of 'y' must be positive, but 'a' runs from -inf"),
    (lambda m, a, z: m.normal("y", [0, NAN], sd=1), r"mean of 'y' has nan at \[1\]"),
    (lambda m, a, z: m.normal("y", "x", sd=1), "mean of 'y' must hold real numbers"),
    (lambda m, a, z: m.normal("y", a, sd=1, shape=4), r"mean of 'y' has shape \(3,\).*\(4,\)"),
    (lambda m, a, z: m.normal("y", a, sd=[1, 2]), r"spread of 'y' has shape \(2,\)"),
    (lambda m, a, z: m.normal("y", a, sd=1, observed=np.ones((3, 1))), "mean of 'y' has shape"),
    (lambda m, a, z: m.normal("y", 0, sd=1, shape=2, observed=[1]), "'y' has shape="),
    (lambda m, a, z: m.normal("y", 0, sd=1, shape=(2, 0)), "side of 'y'"),
    (lambda m, a, z: m.normal("y", 0, sd=1, observed=[]), "'y' are empty"),
    (lambda m, a, z: m.normal("y", 0, sd=1, observed=a), "data of 'y' must be numbers"),
    (lambda m, a, z: m.normal("y", 0, sd=1, observed=[1, np.inf]), "'y' must be finite; got inf"),
    (lambda m, a, z: m.gamma("y", 1, 1, observed=[1, 0]), r"'y' must be above 0; got 0.0 at \[1\]"),
    (lambda m, a, z: m.beta("y", 1, 1, observed=1), "'y' must be strictly between 0 and 1"),
    (lambda m, a, z: m.exponential("y", 1, observed=-1), "'y' must be at least 0"),
    (lambda m, a, z: m.poisson("y", 1, observed=[1.5]), "'y' must be a whole number"),
    (lambda m, a, z: m.poisson("y", [1, 0], observed=[NAN, 2]), r"'y' have 2.0 at \[1\]"),
    (
        lambda m, a, z: m.bernoulli("y", 0.5, observed=[-1]),
        "'y' must be a whole number from 0 to 1",
    ),
    (lambda m, a, z: m.bernoulli("y", 1.5), "p of 'y' must be between 0 and 1"),
    (lambda m, a, z: m.bernoulli("y", a), "p of 'y' must be between 0 and 1, but 'a'"),
    (
        lambda m, a, z: m.binomial("y", [5, 2], mcmc.probit(a[0]), observed=[3, 3]),
        r"'y' have 3.0 at \[1\]",
    ),
    (lambda m, a, z: m.binomial("y", mcmc.exp(a), 0.5), "n of 'y' must be a whole number"),
    (lambda m, a, z: m.categorical("y", [0.5, 0.6]), "p of 'y' must sum to 1"),
    (lambda m, a, z: m.categorical("y", 1.0), "p of 'y' needs an axis"),
    (lambda m, a, z: m.categorical("y", [0.5, 0.5], observed=[2]), "'y' must be a whole number"),
    (lambda m, a, z: m.uniform("y", 1, 1), "low of 'y' must be under its high"),
    (lambda m, a, z: m.uniform("y", [0, 2], 3, observed=[1, 1]), r"'y' have 1.0 at \[1\]"),
    (lambda m, a, z: m.flat("y", low=0, high=1), "make 'y' uniform"),
    (lambda m, a, z: m.flat("y", low=a[0]), "low of 'y' must be one number"),
    (lambda m, a, z: m.dirichlet("y", 1.0), "alpha of 'y' needs at least two"),
    (lambda m, a, z: m.dirichlet("y", [1, 1], shape=3), r"shape of 'y' must end in \(2,\)"),
    (lambda m, a, z: m.dirichlet("y", [1, 1], observed=[0.5, 0.6]), "'y' must sum to 1"),
    (lambda m, a, z: m.dirichlet("y", [1, 1], observed=[0.5, NAN]), "'y' must sum to 1"),
    (lambda m, a, z: m.dirichlet("y", [1, 1], observed=[0.2, 0.3, 0.5]), "'y' must end in"),
    (lambda m, a, z: m.multivariate_normal("y", a, covariance=EYE), "mean of 'y' has shape"),
    (lambda m, a, z: m.multivariate_normal("y", 0, covariance=[1, 2]), "'y' must be a square"),
    (lambda m, a, z: m.multivariate_normal("y", 0, precision=1 - EYE), "'y' must be symmetric and"),
    (lambda m, a, z: m.wishart("y", 3, np.tri(2)), "scale of 'y' must be symmetric"),
    (lambda m, a, z: m.wishart("y", 1, EYE), "df of 'y' must be above 1"),
    (lambda m, a, z: m.wishart("y", 3, EYE, observed=[EYE, -EYE]), r"'y' must be symm.* at \[1\]"),
    (lambda m, a, z: a[[0, 3]], r"'a' takes indices from 0 to 2; the index has 3 at \[1\]"),
    (lambda m, a, z: a[[0, -1]], "'a' takes indices from 0 to 2; the index has -1"),
    (lambda m, a, z: a[-4], "'a' takes indices from 0 to 2; got -4"),
    (lambda m, a, z: a[z], "'a' takes indices from 0 to 2; 'z' can be 3"),
    (lambda m, a, z: a[a], "'a' need not be a whole number"),
    (lambda m, a, z: a[[0, NAN]], "index of 'a' must hold whole numbers; got nan"),
    (lambda m, a, z: a[["north"]], "index of 'a' must hold whole numbers; got 'north'"),
    (lambda m, a, z: a[(a > 0)[::-1]], "'a' cannot take a mask"),
    (lambda m, a, z: z & z, "cannot apply bitwise_and to 'z'"),
    (lambda m, a, z: np.linalg.inv(EYE - a[0] * np.tri(2)), "symmetric matrices.*'a' is not"),
    (
        lambda m, a, z: m.multivariate_normal("y", 0, covariance=[[1, a[0]], [0, 1]]),
        "'y' must be sym",
    ),
    (lambda m, a, z: a[0, 0], r"'a' has shape \(3,\)"),
    (lambda m, a, z: a[3:], "'a' pick nothing"),
    (lambda m, a, z: a[[]], "'a' pick nothing"),
    (lambda m, a, z: a[[True, False]], "mask of shape .* does not fit 'a'"),
    (lambda m, a, z: a + np.ones(4), r"'a' of shape \(3,\) and an array of shape \(4,\)"),
    (lambda m, a, z: np.ones((5, 2)) @ (2 * a), "matrix product.*expression in 'a'"),
    (lambda m, a, z: a * [1, NAN, 2], "data with 'a' has nan"),
    (lambda m, a, z: np.stack([a, z]), "'a' of shape"),
    (lambda m, a, z: a.reshape(2), "'a' of shape"),
    (lambda m, a, z: a.sum(axis=1), "'a'"),
    (lambda m, a, z: np.sin(a), "cannot apply sin to 'a'"),
    (lambda m, a, z: np.sort(a), "cannot apply sort to 'a'"),
    (lambda m, a, z: math.exp(a[0]), "'a' has no value yet"),
    (lambda m, a, z: 1 if z else 0, "'z' has no value yet"),
    (lambda m, a, z: np.ones(4)[z], "'z' has no value yet.*constant"),
    (lambda m, a, z: pd.DataFrame(np.eye(3)) @ a, "'a' has no value yet.*to_numpy"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[x[1] for x in MISTAKES])
def test_a_mistake_is_named_and_leaves_no_mark(mistake, message):
    m = mcmc.Model()
    a, z = m.normal("a", 0, sd=1, shape=3), m.categorical("z", np.full(4, 0.25))
    m.deterministic("k_missing", a)
    before = repr(m)
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        mistake(m, a, z)
    assert repr(m) == before
    assert list(m.updates()) == ["a", "z"]
