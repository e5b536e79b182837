import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import bayescore
from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import RBF, Linear, Matern

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def saved(tmp_path, smooth):
    bayescore.save(GPRegressor(optimize=False).fit(*smooth[:2]), tmp_path / "model.bayes")
    return tmp_path / "model.bayes"


def rewrite(path, name, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, data in members.items():
            archive.writestr(member, data)


@pytest.mark.parametrize("estimator", [GPRegressor, SparseGPRegressor])
@pytest.mark.parametrize("seed", [3, np.random.default_rng(3), np.random.RandomState(3)])
def test_a_saved_model_comes_back_whole(estimator, seed, smooth, tmp_path):
    X, y, new = smooth
    X, new = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(new, columns=["a", "b"])
    kernel = Matern(columns="a", bounds={"variance": (0, np.inf)}) + Linear(columns=["b"])
    model = estimator(kernel, random_state=seed).fit(X, y)
    bayescore.save(model, tmp_path / "m")
    for copy in (bayescore.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert vars(copy).keys() == vars(model).keys()
        assert_array_equal(copy.predict(new, True), model.predict(new, True))
        assert_array_equal(copy.feature_names_in_, ["a", "b"])
        assert_array_equal(clone(copy).fit(X, y).history_, clone(model).fit(X, y).history_)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.bayes")), ids=lambda path: path.stem)
def test_files_of_every_released_format_give_their_predictions(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    model = bayescore.load(path)
    mean, std = model.predict(expected["X"], return_std=True)
    assert_allclose([mean, std], [expected["mean"], expected["std"]], rtol=1e-9)
    assert model.get_params(deep=False).keys() == type(model)().get_params(deep=False).keys()


def test_a_newer_format_is_refused_with_both_versions(saved):
    rewrite(saved, "manifest.json", lambda text: text.replace(b'version": 1', b'version": 99'))
    with pytest.raises(ValueError, match=r"format 99.*up to 1"):
        bayescore.load(saved)


def test_only_the_librarys_classes_are_built(saved):
    rewrite(saved, "manifest.json", lambda text: text.replace(b'"RBF"', b'"Popen"'))
    with pytest.raises(ValueError, match="'Popen'"):
        bayescore.load(saved)


def test_pickled_arrays_are_refused(saved):
    buffer = io.BytesIO()
    np.save(buffer, np.array([print], dtype=object))
    rewrite(saved, "arrays/0.npy", lambda _: buffer.getvalue())
    with pytest.raises(ValueError, match="Cannot load"):
        bayescore.load(saved)


def test_members_that_could_expand_are_refused(saved):
    rewrite(saved, "arrays/0.npy", lambda data: data, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        bayescore.load(saved)


@pytest.mark.parametrize(
    "damage",
    [lambda d: d[: len(d) // 2], lambda d: b"", lambda d: d[:50_000] + b"changed!" + d[50_008:]],
)
def test_a_damaged_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        bayescore.load(saved)


def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        bayescore.save(RBF(), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_foreign_objects_are_not_saved(tmp_path):
    class RBF(bayescore.kernels.RBF):
        pass

    with pytest.raises(TypeError, match="cannot hold"):
        bayescore.save(GPRegressor(RBF()), tmp_path / "m")
    with pytest.raises(TypeError, match=r"save\(model, path\)"):
        bayescore.save("m", GPRegressor())
