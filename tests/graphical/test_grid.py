import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import bayescore
from bayescore._native import spins
from bayescore.graphical import GridMRF, _grid_graph
from bayescore.graphical._lattice import describe
from grid_cases import (
    assert_distributed,
    enumerated,
    log_weights,
    random_grid,
    strong_chain,
    true_marginals,
)


@pytest.mark.parametrize("case", [((3, 4), None, "periodic"), ((2, 3), 3), ((1, 1), 2)])
@pytest.mark.parametrize("clamp", [False, True])
def test_exact_answers_match_enumeration(case, clamp):
    model = random_grid(*case, least=-0.6)
    if clamp:
        model.fields.flat[-1] = np.inf
    images, chances, log_z = enumerated(model)
    found, best, total = model.marginals(), model.most_probable(), model.log_partition()
    assert (found.method, total.method, best.optimal) == ("exact", "exact", True)
    np.testing.assert_allclose(found.probabilities, true_marginals(model), atol=1e-12)
    np.testing.assert_array_equal(best.labels, images[chances.argmax()])
    assert total == pytest.approx(log_z)
    assert best.log_value == pytest.approx(log_z + np.log(chances.max()))
    np.testing.assert_allclose(model.log_weight(images[:20]), log_weights(model, images[:20]))
    assert model.log_likelihood([best.labels] * 2) == pytest.approx(2 * np.log(chances.max()))


def test_exact_draws_match_enumeration():
    model = random_grid((2, 3), 3, least=-0.6)
    assert_distributed(model.sample(5000, method="exact", random_state=0), model)


@pytest.mark.parametrize("case", [((3, 4), None, "periodic"), ((2, 3), 3), ((1, 1), 2)])
def test_the_factor_graph_has_the_same_weights_with_pixels_in_row_order(case):
    model = random_grid(*case, least=-0.6)
    model.fields.flat[-1] = np.inf
    graph, images = model.to_factor_graph(), enumerated(model)[0]
    x = images.reshape(len(images), -1).T
    assert graph.variables == tuple(range(len(x)))
    logs = sum(factor.log_table[tuple(x[list(factor.variables)])] for factor in graph.factors)
    np.testing.assert_allclose(logs, log_weights(model, images), atol=1e-12)


@pytest.mark.parametrize("method", ["exact", "loopy"])
def test_answers_outlive_their_model(method):
    found = random_grid((1, 5), 3).marginals(method=method).probabilities
    random_grid((1, 5), 3, least=-1).marginals(method=method)  # It would reuse freed memory.
    np.testing.assert_allclose(found, true_marginals(random_grid((1, 5), 3)))


@pytest.mark.parametrize("method", ["exact", "loopy"])
@pytest.mark.parametrize(
    ("coupling", "last", "log_z"), [(1, 0.5114011427, 6.6393411112), (400, 0.75, 1601.3862943611)]
)
def test_strong_couplings_do_not_overflow(method, coupling, last, log_z):
    model = strong_chain(coupling)
    assert model.marginals(method=method).probabilities[0, -1, 1] == pytest.approx(last, abs=1e-9)
    assert model.log_partition(method=method) == pytest.approx(log_z, abs=1e-9)
    assert model.most_probable(method=method).labels.all()


@pytest.mark.parametrize(
    ("n_labels", "least", "method", "optimal"),
    [(None, 0, "cuts", True), (3, 0, "cuts", False), (3, -0.2, "loopy", False)],
)
def test_auto_says_what_it_used_on_a_large_grid(n_labels, least, method, optimal):
    model = random_grid((20, 20), n_labels, least=least)
    model.fields *= 5
    best, total = model.most_probable(), model.log_partition()
    assert (best.method, best.optimal) == (method, optimal)
    assert (model.marginals().method, total.method, total.kind) == ("loopy", "loopy", "Bethe")


def test_fields_are_neither_copied_nor_changed():
    fields = np.random.default_rng(0).normal(size=(4, 5))
    fields.flags.writeable = False
    assert np.shares_memory(describe(fields, 0.3).fields, fields)
    assert GridMRF(fields, 0.3).sample(method="gibbs").shape == (1, 4, 5)


@pytest.mark.parametrize("method", ["gibbs", "swendsen_wang"])
def test_types_and_layouts_give_the_same_draws(method):
    row = np.random.default_rng(0).integers(0, 3, (1, 14, 3))
    fields = np.repeat(row, 5, axis=0)
    expected = GridMRF(fields * 1.0, 0.5).sample(2, method=method, random_state=0)
    for other in (
        fields.tolist(),
        np.asfortranarray(fields.astype(">f4")),
        fields.astype(np.uint8)[::-1],
        np.broadcast_to(row, fields.shape),
    ):
        np.testing.assert_array_equal(
            GridMRF(other, 0.5).sample(2, method=method, random_state=0), expected
        )


@given(st.data())
def test_draws_are_possible_images_whatever_the_sizes(data):
    shape = data.draw(st.tuples(st.integers(1, 5), st.integers(1, 40)))
    n_labels = data.draw(st.sampled_from([None, 2, 3, 17]))
    scale, coupling = (data.draw(st.sampled_from([0, 1e-300, 1, 1e3, 1e149])) for _ in range(2))
    periodic = min(shape) > 2 and data.draw(st.booleans())
    generator = np.random.default_rng(0)
    fields = scale * generator.normal(size=shape if n_labels is None else (*shape, n_labels))
    risky = fields if n_labels is None else fields[..., 0]
    risky += generator.choice([0, 0, np.inf, -np.inf], risky.shape)
    model = GridMRF(fields, coupling, boundary="periodic" if periodic else "free", n_jobs=1)
    for method in ("gibbs", "swendsen_wang"):
        assert np.isfinite(
            model.log_weight(model.sample(2, method=method, n_warmup=1, random_state=0))
        ).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": None}, "Give shape"),
        ({"shape": 5}, "shape must be a pair"),
        ({"shape": (0, 3)}, "at least 1; got 0"),
        ({"shape": (2, 3), "boundary": "periodic"}, "at least 3 rows"),
        ({"boundary": "wrap"}, "boundary must be one of"),
        ({"fields": np.zeros((4, 3))}, r"shape \(3, 4\); got \(4, 3\)"),
        ({"fields": np.zeros((3, 4)), "n_labels": 3}, r"\(3,\) or \(3, 4, 3\)"),
        ({"fields": np.where(np.eye(3, 4, 2), np.nan, 0)}, "NaN at row 0, column 2"),
        ({"fields": [np.inf, 0, np.inf]}, "inf for several labels"),
        ({"fields": [-np.inf, -np.inf]}, "-inf for every label"),
        ({"fields": 1e200}, "Use inf"),
        ({"fields": None}, "got None"),
        ({"fields": [[1, 2], [3]]}, "fields must hold real numbers"),
        ({"fields": np.zeros((5, 3, 4, 2))}, "a model for each image"),
        ({"n_labels": 257}, "at most 256"),
        ({"n_labels": 1}, "at least 2"),
        ({"couplings": np.inf}, "must be finite"),
        ({"couplings": (0, np.nan)}, "horizontal couplings must be finite"),
        ({"couplings": (np.ones((3, 4)), 0)}, r"shape \(2, 4\), one for each edge"),
        ({"couplings": np.ones((2, 4))}, "or a pair"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_a_bad_model_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        GridMRF(**{"shape": (3, 4)} | options).sample(method="gibbs")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "wolff"}, "method must be one of"),
        ({"thin": 0}, "thin"),
        ({"n_warmup": -1}, "n_warmup"),
        ({"x0": np.full((3, 4), 2)}, "x0 has 2"),
        ({"x0": np.zeros((4, 3))}, "grid's shape"),
        ({"x0": np.zeros((2, 3, 4))}, "one image"),
        ({"x0": np.zeros((3, 4)), "method": "cftp"}, "takes no x0"),
    ],
)
def test_bad_sampling_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        GridMRF(shape=(3, 4)).sample(**{"method": "gibbs"} | options)


@pytest.mark.parametrize("option", ["n_draws", "n_warmup", "n_chains", "random_state"])
def test_bad_options_of_chains_are_named_whichever_method_answers(option):
    with pytest.raises(ValueError, match=option):
        GridMRF(shape=(3, 4)).marginals(**{option: -1})


@pytest.mark.parametrize("query", ["sample", "marginals", "most_probable", "to_factor_graph"])
def test_a_grid_too_large_is_refused_before_it_is_allocated(query):
    with pytest.raises(MemoryError, match="GB"):
        getattr(GridMRF(shape=(10**7, 10**7)), query)()


@pytest.mark.parametrize(
    ("shape", "boundary", "size"),
    [((512, 512), "free", r"2\^512"), ((22, 22), "periodic", r"2\^44"), ((24, 40), "free", "")],
)
def test_exact_inference_on_a_wide_grid_is_refused(shape, boundary, size, monkeypatch):
    if not size:  # Only the junction tree finds this one too large.
        monkeypatch.setattr(_grid_graph, "memory_limit", lambda: np.inf)
    model = GridMRF(shape=shape, n_labels=2 if size else 4, boundary=boundary)
    with pytest.raises(
        MemoryError, match=f"{size}.* on a grid .* Use method='loopy', or a sampler.$"
    ):
        model.log_partition(method="exact")


def test_native_entries_check_shapes():
    lattice, generator = describe(0, 1, shape=(3, 4)), np.random.default_rng(0)
    with pytest.raises(ValueError, match="wrong shape"):
        spins.Sweeper(replace(lattice, periodic=True), print)
    sweeper, labels = spins.Sweeper(lattice, print), np.zeros((3, 4), np.uint8)
    with pytest.raises(ValueError, match="rows must lie"):
        sweeper.gibbs(labels, generator, 1, 0, 4)
    with pytest.raises(ValueError, match="grid's shape"):
        sweeper.coupled(labels, labels[:2], generator, 1)


def test_saving_pickling_and_cloning_keep_the_model(tmp_path):
    given = random_grid((8, 9), 3, "periodic", directional=True)
    images = given.sample(5, method="gibbs", random_state=0)
    for model in (given, clone(given).fit(images)):
        bayescore.save(model, tmp_path / "grid.bayes")
        for copy in (bayescore.load(tmp_path / "grid.bayes"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(copy.log_weight(images), model.log_weight(images))
            draws = (each.sample(method="gibbs", random_state=1) for each in (copy, model))
            np.testing.assert_array_equal(*draws)


@pytest.mark.parametrize("name", ["ising", "fitted-potts"])
def test_saved_models_give_their_answers(name):
    path = Path(__file__).parents[1] / "saved" / "grids" / f"format1-{name}.bayes"
    model, kept = bayescore.load(path), json.loads(path.with_suffix(".json").read_text())
    assert model.log_weight(kept["image"]) == pytest.approx(kept["log_weight"], rel=1e-12)
    np.testing.assert_allclose(
        model.marginals(method="loopy").probabilities, kept["beliefs"], atol=1e-6
    )
