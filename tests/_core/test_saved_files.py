"""Files that a release wrote. The JSON beside each holds what that release made of it."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayescore
from bayescore import mcmc
from bayescore._core.encoding import CLASSES

SAVED = Path(__file__).parents[1] / "saved"


def each_file(folder):
    paths = sorted((SAVED / folder).glob("*.bayes"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def opened(path):
    return bayescore.load(path), json.loads(path.with_suffix(".json").read_text())


def manifest(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("manifest.json").decode()


def test_every_class_is_in_a_file_of_format_1():
    manifests = "".join(map(manifest, SAVED.rglob("format1-*.bayes")))
    assert set(re.findall(r'"class": "(\w+)"', manifests)) == set(CLASSES)


def in_current_spelling(node):
    fields = node.get("attributes", {})
    if "n_kept" in fields:
        fields["n_averaged"] = fields.pop("n_kept") * fields["n_chains"]
    if node.get("class") in ("NaiveBayes", "GaussianClassifier"):
        for name in list(fields):
            new = name.replace("covars_", "covariances_").replace("lambdas_", "rates_")
            fields["probabilities_prior" if name == "concentration" else new] = fields.pop(name)
    return node


def test_every_file_opens_whole(tmp_path):
    for path in SAVED.rglob("*.bayes"):
        bayescore.save(bayescore.load(path), tmp_path / "again")
        before = json.loads(manifest(path), object_hook=in_current_spelling)["model"]
        assert json.loads(manifest(tmp_path / "again"))["model"] == before, path.name


def log_density(x):
    """The traces' density: a standard normal, and a gamma of shape 3."""
    return -(x[0] ** 2) / 2 + 2 * np.log(x[1]) - x[1]


@each_file("hmm")
def test_hmms_give_their_likelihoods(path):
    model, expected = opened(path)
    X, covariates = expected["X"], expected["covariates"]
    assert_allclose(model.score(X, covariates=covariates), expected["score"], rtol=1e-9)
    assert_allclose(model.log_evidence_, expected["log_evidence"], rtol=1e-12)
    assert model.get_params().keys() == type(model)().get_params().keys()


@each_file("estimators")
def test_estimators_give_their_predictions(path):
    model, expected = opened(path)
    found = model.predict_distribution(expected["X"])
    assert_allclose([found.mean(), found.std()], expected["moments"], rtol=1e-6, atol=1e-8)
    assert model.log_evidence_ == expected["log_evidence"]
    assert model.get_params(deep=False).keys() == type(model)().get_params(deep=False).keys()


@each_file("filters")
def test_filters_go_on(path):
    follower, expected = opened(path)
    found = follower.update(expected["X"], covariates=expected["covariates"])
    assert_allclose(found, expected["probabilities"], atol=1e-9)


@each_file("traces")
@pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")
def test_traces_open_and_resume(path):
    trace, expected = opened(path)
    assert_allclose(trace.summary()["mean"], expected["mean"], rtol=1e-12)
    longer = mcmc.resume(trace, log_density, n_draws=2)
    assert_allclose(longer.draws[:, -1], expected["later"], rtol=1e-6)


def hierarchy():
    """The model of the Gibbs traces, whose slices keep widths and directions."""
    m, x = mcmc.Model(), np.linspace(-1, 1, 20)
    a = m.normal("a", 0, sd=m.half_normal("t", sd=1), shape=20)
    rates = mcmc.exp(m.normal("mu", 0, sd=3) + m.normal("b", 0, sd=3) * x + a)
    m.poisson(
        "y", rates * m.bernoulli("z", m.beta("p", 2, 2), shape=20), observed=np.arange(20) % 4
    )
    return m


@each_file("gibbs")
@pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")
def test_gibbs_traces_open_and_resume(path):
    trace, expected = opened(path)
    assert_allclose(trace.mean(), expected["mean"], rtol=1e-12)
    assert_allclose(
        mcmc.resume(trace, hierarchy(), n_draws=1).draws[:, -1], expected["later"], rtol=1e-6
    )


@each_file("evidence")
def test_evidences_keep_their_values(path):
    found, expected = opened(path)
    assert [found.log_evidence, found.standard_error, repr(found)] == expected


@each_file("signals")
def test_periodic_detections_keep_their_summaries_and_predict(path):
    found, expected = opened(path)
    assert repr(found) == expected["repr"]
    assert [found.series_names, found.evidence_kind] == expected["labels"]
    for name, values in expected["summaries"].items():
        assert_allclose(getattr(found, name), np.array(values, float), rtol=1e-12)
    if "times" in expected:
        moments = found.predict(expected["times"], return_std=True)
        assert_allclose(moments, np.array(expected["moments"], float), rtol=1e-9)
