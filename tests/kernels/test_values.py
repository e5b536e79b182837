import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import kernels as sk

from bayescore.kernels import RBF, Constant, Linear, Matern, Periodic, Polynomial, RationalQuadratic

LENGTHS = [0.7, 1.3, 2.1]
STATIONARY = [
    RBF(3.0, 2.0),
    *(Matern(3.0, 2.0, nu=nu) for nu in (0.5, 1.5, 2.5, 0.8)),
    RationalQuadratic(3.0, 2.0, alpha=0.7),
    Periodic(3.0, 2.0, period=7.0),
]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RBF(LENGTHS, 2.0), 2 * sk.RBF(LENGTHS)),
        *(
            (Matern(LENGTHS, 2.0, nu=nu), 2 * sk.Matern(LENGTHS, nu=nu))
            for nu in (0.5, 1.5, 2.5, 0.3, 1.0, 7.2, np.inf)
        ),
        (RationalQuadratic(0.8, 2.0, alpha=0.6), 2 * sk.RationalQuadratic(0.8, 0.6)),
        (Linear(2.0), 2 * sk.DotProduct(0.0)),
        (Polynomial(1.0, offset=4.0, degree=3), sk.DotProduct(2.0) ** 3),
        (Constant(3.0), sk.ConstantKernel(3.0)),
        (2 * (RBF(1.0, 1.0) + 3) * Linear(1.0), 2 * (sk.RBF() + 3) * sk.DotProduct(0.0)),
    ],
    ids=repr,
)
@given(rows=st.integers(1, 9), columns=st.sampled_from([1, 3, 15, 16, 17, 255, 256, 257, 530]))
def test_blocks_match_scikit_learn(ours, theirs, rows, columns):
    generator = np.random.default_rng(rows)
    a, b = generator.normal(size=(rows, 3)), generator.normal(size=(columns, 3))
    assert_allclose(ours(a, b), theirs(a, b), rtol=1e-12, atol=1e-13)
    assert_allclose(ours(a), theirs(a), rtol=1e-12, atol=1e-13)
    assert_allclose(ours.diag(b), theirs.diag(b), rtol=1e-13)


def test_the_vector_exponential_is_accurate_to_rounding():
    x = np.arange(0, 26, 1 / 256)[:, None]  # their squares are exact
    assert_allclose(RBF(1.0, 1.0)([[0.0]], x)[0], np.exp(-0.5 * x[:, 0] ** 2), rtol=5e-16)


@pytest.mark.parametrize("nu", [0.01, 0.2, 1.0, 3.5, 40.0, 1000.0])
def test_general_matern_matches_the_bessel_form(nu):
    def exact(r):
        x = mpmath.sqrt(2 * mpmath.mpf(nu)) * r
        return float(2 * (x / 2) ** nu / mpmath.gamma(nu) * mpmath.besselk(nu, x))

    r = np.array([1e-30, 1e-9, 1e-3, 0.1, 0.5, 1, 2, 5, 12])
    with mpmath.workdps(40):
        expected = [exact(value) for value in r]
    assert_allclose(Matern(1.0, 1.0, nu=nu)([[0.0]], r[:, None])[0], expected, rtol=0, atol=1e-14)


def test_the_periodic_kernel_is_definite_in_two_dimensions():
    X = np.random.default_rng(0).uniform(0, 3, (40, 2))
    matrix = Periodic(1.0, 1.0, period=1.0)(X)
    formula = np.exp(-2 * (np.sin(np.pi * (X[:, None] - X)) ** 2).sum(axis=2))
    assert_allclose(matrix, formula, rtol=1e-13)
    assert np.linalg.eigvalsh(matrix)[0] == pytest.approx(9.5767e-5, rel=1e-4)


@pytest.mark.parametrize("kernel", STATIONARY, ids=repr)
def test_stationary_kernels_subtract_before_they_scale(kernel):
    t = np.arange(20.0)[:, None]
    assert_array_equal(kernel(np.vstack([t, t + 1.7e12]))[20:, 20:], kernel(t))


@pytest.mark.parametrize("kernel", STATIONARY, ids=repr)
def test_distances_past_the_range_of_floats_give_finite_values(kernel):
    matrix = kernel([[-1e308], [0.0], [1e308]])
    assert ((matrix >= 0) & (matrix <= 2)).all()
    assert_allclose(matrix.diagonal(), 2.0)


def test_columns_pick_and_order_the_inputs():
    X = np.random.default_rng(0).normal(size=(6, 4))
    kernel = RBF([1.0, 2.0], 1.0, columns=[3, 0]) + Linear(2.0, origin=1.0, columns=-2)
    expected = sk.RBF([1.0, 2.0])(X[:, [3, 0]]) + 2 * np.outer(X[:, 2] - 1, X[:, 2] - 1)
    assert_allclose(kernel(X), expected)


def test_a_kernel_prints_as_it_is_written():
    text = "(RBF(length_scale=2.0) + Linear()) * Matern(nu=0.5)"
    assert repr(eval(text)) == text
    assert repr(sum([RBF(), Linear()])) == "RBF() + Linear()"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RBF(-1.0), "length_scale must be a positive"),
        (lambda: RBF([1.0, np.nan]), "length_scale must be a positive"),
        (lambda: RBF(1.0, [1.0, 2.0]), "variance must be a positive"),
        (lambda: RBF("long"), "real numbers"),
        (lambda: RBF(fixed="period"), "no hyperparameter 'period'"),
        (lambda: RBF(bounds={"variance": (2, 1)}), "low <= high"),
        (lambda: RBF(bounds=(1, 2)), "must be a dict"),
        (lambda: Matern(nu=0), "nu must be"),
        (lambda: Polynomial(degree=1.5), "degree must be an integer"),
        (lambda: RBF()([[1.0]]), "length_scale is None"),
        (lambda: RBF([1.0, 2.0], 1.0)([[1.0, 2.0, 3.0]]), "2 values for 3 columns"),
        (lambda: RBF(1.0, 1.0, columns=2)([[1.0]]), "columns has 2"),
        (lambda: RBF(1.0, 1.0, columns=[0, 0])([[1.0]]), "each once"),
        (lambda: RBF(1.0, 1.0)([[1.0]], [[1.0, 2.0]]), "Y has 2"),
        (lambda: RBF(1.0, 1.0)([[1.0, np.inf]]), "inf at row 0, column 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
