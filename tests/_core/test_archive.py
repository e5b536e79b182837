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
from bayescore._core.memory import memory_limit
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


def forge(path, change=lambda model: model):
    """Edit the manifest as someone would who knew to remove its digest."""

    def edit(text):
        manifest = json.loads(text)
        del manifest["digest"]
        return json.dumps(manifest | {"model": change(manifest["model"])})

    rewrite(path, "manifest.json", edit)


def holding(value):
    return lambda _: {"class": "RBF", "attributes": {"variance": value}}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_only_the_librarys_classes_are_built(saved):
    forge(saved, lambda model: model | {"class": "Popen"})
    with pytest.raises(ValueError, match="'Popen'"):
        bayescore.load(saved)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickles_are_refused_unrun(saved):
    trap = Trap(str(saved.parent / "ran"))
    rewrite(saved, "arrays/0.npy", lambda _: npy(np.array([trap], dtype=object)))
    forge(saved)
    (saved.parent / "pickle").write_bytes(pickle.dumps(trap))
    for path in (saved, saved.parent / "pickle"):
        with pytest.raises(ValueError, match="Cannot load"):
            bayescore.load(path)
    assert not os.path.exists(trap.path)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("manifest.json", lambda text: text.replace(b'"optimize": false', b'"optimize": true')),
        ("arrays/0.npy", lambda data: npy(2 * np.load(io.BytesIO(data)))),
    ],
)
def test_a_file_that_was_edited_and_zipped_again_is_refused(saved, name, change):
    rewrite(saved, name, lambda data: data)
    assert bayescore.load(saved).optimize is False
    rewrite(saved, name, change)
    with pytest.raises(ValueError, match="altered"):
        bayescore.load(saved)


def test_no_changed_byte_and_no_cut_gives_another_model(tmp_path):
    bayescore.save(RBF(np.array([1.5, 2.5]), variance=3.0), path := tmp_path / "m")
    data, refused = path.read_bytes(), 0
    flips = [data[:i] + bytes([data[i] ^ 1 << i % 8]) + data[i + 1 :] for i in range(len(data))]
    for damaged in flips + [data[:i] for i in range(0, len(data), 7)]:
        path.write_bytes(damaged)
        try:
            kernel = bayescore.load(path)
        except ValueError as error:
            refused += str(error).startswith("Cannot load")
        else:  # dates and the like
            assert (kernel.length_scale.tolist(), kernel.variance) == ([1.5, 2.5], 3.0)
    assert refused > 0.8 * len(data)


def test_an_oversized_file_is_refused_unread(saved):
    size = saved.stat().st_size
    assert bayescore.load(saved, max_bytes=size).optimize is False
    with pytest.raises(ValueError, match=f"{size:,} bytes, over the limit.*max_bytes"):
        bayescore.load(saved, max_bytes=size - 1)
    os.truncate(saved, int(memory_limit()))  # a sparse file
    with pytest.raises(ValueError, match="over the limit"):
        bayescore.load(saved)


def test_text_that_would_swell_in_memory_is_refused(saved, tmp_path):
    forge(saved, holding([[]] * 400_000))
    with pytest.raises(ValueError, match="its manifest has"):
        bayescore.load(saved, max_bytes=1e7)
    with zipfile.ZipFile(tmp_path / "many", "w") as archive:
        for number in range(5000):
            archive.writestr(f"{number:0250}", b"")
    with pytest.raises(ValueError, match="list of members"):
        bayescore.load(tmp_path / "many", max_bytes=1e7)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ([{"array": 0}] * 2, "used twice"),
        ({"array": 99}, "missing"),
        ({"generator": 3}, "damaged"),
        (
            {"generator": {"dict": {"bit_generator": "MT19937", "state": {"dict": {"pos": 999}}}}},
            "impossible state",
        ),
    ],
)
def test_a_forged_manifest_is_refused(saved, value, reason):
    forge(saved, holding(value))
    with pytest.raises(ValueError, match=reason):
        bayescore.load(saved)


@pytest.mark.parametrize("dtype", ["<f8", "|V0"])
def test_an_array_cannot_claim_more_than_it_holds(saved, dtype):
    header = {"descr": dtype, "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    rewrite(saved, "arrays/0.npy", lambda _: buffer.getvalue())
    forge(saved)
    with pytest.raises(ValueError, match="not the size"):
        bayescore.load(saved)


def test_deep_nesting_is_refused(saved):
    rewrite(saved, "manifest.json", lambda _: b"[" * 200_000)
    with pytest.raises(ValueError, match="damaged"):
        bayescore.load(saved)


def test_only_files_are_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, kind in ((tmp_path, "folder"), (tmp_path / "pipe", "pipe")):
        with pytest.raises(ValueError, match=kind):
            bayescore.load(path)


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
