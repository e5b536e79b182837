import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.random_projection import GaussianRandomProjection

from bayescore import batch, generative, gp, graphical, hmm, latent, linear, mixture, statespace
from bayescore._core import checkpoint, checkpoint_file
from bayescore._core.records import Records, pack, unpack
from bayescore._core.stored import Stored
from bayescore.decision import DecisionClassifier
from bayescore.kernels import RBF, Matern

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SAVED = Path(__file__).parents[1] / "saved" / "checkpoints"

generator = np.random.default_rng(0)
X = generator.normal(size=(70_000, 3)) + 2 * generator.integers(2, size=(70_000, 1))
y = np.sin(X[:, 0]) + 0.3 * X[:, 1] + 0.3 * generator.normal(size=len(X))
labels, counts = (y > 0.7).astype(int), generator.poisson(np.exp(y))
gappy = np.where(generator.random(X.shape) < 0.03, np.nan, X)
few = {"n_init": 1, "max_iter": 6}

# Each kind of step, and each kind of warm start.
SAVING = [
    (gp.GPRegressor(n_init=2), X[:40], y[:40]),
    (gp.GPRegressor(likelihood="poisson", **few), X[:40], counts[:40]),
    (gp.GPClassifier(**few), X[:40], labels[:40]),
    (gp.SparseGPClassifier(n_active=8, **few), X[:100], labels[:100]),
    (
        gp.SparseGPRegressor(n_active=8, n_learning_rows=300, **few),
        np.tile(X, (2, 1)),
        np.tile(y, 2),
    ),
    (linear.BayesianGLM(likelihood="poisson", prior_variance=1.0), X, counts),
    (mixture.GaussianMixture(2, n_init=2, max_iter=3), gappy, None),
    (mixture.MixtureOfExperts(2, **few), X[:300], y[:300]),
    (latent.BayesianPCA(1, max_iter=2), gappy, None),
    (hmm.GaussianHMM(2, **few), X[:2000], None),
    (statespace.LinearGaussianSSM(1, max_iter=6), X[:100], None),
    (statespace.StructuralSSM(), y[:100], None),
    (graphical.LinearChainCRF(), X[:200], labels[:200]),
]
OTHERS = [
    (linear.RVMClassifier(), X[:30], labels[:30]),
    (linear.BayesianLinearRegression(prior="ard"), X[:30], y[:30]),
    (generative.NaiveBayes(), pd.DataFrame({"a": X[:30, 0], "b": [*"xyz" * 10]}), [*"pq" * 15]),
    (latent.ICA(2), X[:200] ** 3, None),
    (DecisionClassifier(gp.GPClassifier(**few)), X[:30], labels[:30]),
    (graphical.LinearChainCRF(), [[{"w": "a"}, {"w": "b"}]] * 3, [["x", "y"]] * 3),
]


def each(cases):
    names = [type(case[0]).__name__ for case in cases]
    return pytest.mark.parametrize(("model", "X", "y"), cases, ids=names)


def fresh(model, **options):
    known = model.get_params()
    seeds = {name: 0 for name in known if name.endswith("random_state")}
    return clone(model).set_params(**seeds | {k: v for k, v in options.items() if k in known})


def bits(model):
    options = model.get_params(deep=False)
    return pack({name: held for name, held in sorted(vars(model).items()) if name not in options})


class Interrupt(BaseException):
    pass


class Steps:
    """Counts the steps that are computed, and interrupts after ``limit`` of them."""

    count = limit = 0

    def stop(self, limit, *arguments, **options):
        self.count, self.limit = 0, limit
        with pytest.raises(Interrupt):
            batch.fit(*arguments, **options)
        self.count = self.limit = 0


@pytest.fixture
def steps(monkeypatch):
    honest, steps = checkpoint.Step.finish, Steps()

    def finish(*arguments):
        honest(*arguments)
        steps.count += 1
        if steps.count == steps.limit:
            raise Interrupt

    monkeypatch.setattr(checkpoint.Step, "finish", finish)
    monkeypatch.setattr(os, "fsync", lambda handle: None)
    return steps


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.ckpt"


def gaussians(**options):
    return mixture.GaussianMixture(3, **{"n_init": 1, "max_iter": 8, "random_state": 0} | options)


@each(SAVING)
def test_an_interrupted_fit_goes_on_to_the_same_bits_and_repeats_no_step(model, X, y, steps, path):
    expected = bits(fresh(model).fit(X, y))
    assert bits(batch.fit(fresh(model), X, y, checkpoint=path.with_name("whole"))) == expected
    n_steps = steps.count
    third = max(n_steps // 3, 1)
    steps.stop(third, fresh(model, n_jobs=1), X, y, checkpoint=path)
    steps.stop(1, fresh(model, n_jobs=2), X, y, checkpoint=path)
    assert bits(batch.fit(fresh(model, n_jobs=3), X, y, checkpoint=path)) == expected
    assert steps.count == n_steps - third - 1


@each(OTHERS)
def test_a_finished_checkpoint_gives_the_model_without_a_fit(model, X, y, path, monkeypatch):
    expected = bits(fresh(model).fit(X, y))
    assert bits(batch.fit(fresh(model), X, y, checkpoint=path)) == expected
    monkeypatch.setattr(type(model), "fit", None)
    assert bits(batch.fit(fresh(model), X, y, checkpoint=path)) == expected
    assert os.listdir(path.parent) == [path.name]


def test_a_finished_model_that_had_not_converged_warns_again(path):
    for _ in range(2):
        with pytest.warns(ConvergenceWarning):
            batch.fit(gaussians(max_iter=1), X[:200], checkpoint=path)


def test_without_a_seed_the_checkpoint_keeps_one(steps, path):
    steps.stop(3, gaussians(random_state=None), X, checkpoint=path)
    records = Records(path)
    seed = unpack(records.read("job"))["seed"]
    records.close()
    model = batch.fit(gaussians(random_state=None), X, checkpoint=path)
    assert model.random_state is None
    assert bits(model) == bits(gaussians(random_state=seed).fit(X))


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState])
def test_a_generator_ends_as_an_unbroken_fit_leaves_it(kind, steps, path):
    unbroken, model = gaussians(random_state=kind(1)).fit(X), gaussians(random_state=kind(1))
    steps.stop(3, model, X, checkpoint=path)
    following = unbroken.random_state.random()
    for fitted in (model, gaussians(random_state=kind(1))):
        assert bits(batch.fit(fitted, X, checkpoint=path)) == bits(unbroken)
        assert fitted.random_state.random() == following


class Counted(Stored):
    shape, dtype, n_read = X.shape, X.dtype, 0

    def _read(self, start, stop):
        self.n_read += stop - start
        return X[start:stop]


def test_a_fit_of_an_array_goes_on_from_stored_rows_and_reads_fewer(steps, path):
    whole, rest = Counted(), Counted()
    expected = gaussians(max_iter=30, tol=0).fit(whole)
    steps.stop(28, gaussians(max_iter=30, tol=0), X, checkpoint=path)
    assert bits(batch.fit(gaussians(max_iter=30, tol=0), rest, checkpoint=path)) == bits(expected)
    assert rest.n_read < 0.6 * whole.n_read


def test_a_fit_goes_on_on_a_cluster_and_back(client, steps, path):
    steps.stop(3, gaussians(), X, checkpoint=path)
    steps.stop(3, gaussians(), X, checkpoint=path, client=client)
    assert bits(batch.fit(gaussians(), X, checkpoint=path)) == bits(gaussians().fit(X))
    assert steps.count == 9 - 6


def test_other_data_and_options_are_refused(path):
    frame = pd.DataFrame(X[:30], columns=[*"abc"])
    model = gp.GPRegressor(RBF(1.0) + Matern(), optimize=False)
    batch.fit(model, frame, y[:30], checkpoint=path)
    before = path.read_bytes()
    for other, arguments, reason in [
        (model, (frame[::-1], y[:30]), "X was 30 x 3 values"),
        (model, (frame, np.append(y[:29], 0)), "y was 30 values"),
        (model, (frame.rename(columns={"c": "d"}), y[:30]), r'header of X was \["a", "b", "c"\]'),
        (clone(model).set_params(tol=0.5), (frame, y[:30]), "tol was .*, and is now 0.5"),
        (clone(model).set_params(kernel=RBF(2.0) + Matern()), (frame, y[:30]), "scale was 1, and"),
        (gp.SparseGPRegressor(), (frame, y[:30]), "model was GPRegressor, and is now Sparse"),
    ]:
        with pytest.raises(ValueError, match=reason):
            batch.fit(other, *arguments, checkpoint=path)
    with pytest.raises(ValueError, match="sample_weight was not given"):
        batch.fit(model, frame, y[:30], checkpoint=path, sample_weight=np.ones(30))
    assert path.read_bytes() == before


def test_another_warm_start_is_refused(path):
    model = hmm.GaussianHMM(2, warm_start=True, random_state=0, **few).fit(X[:100])
    batch.fit(model, X[:200], checkpoint=path)
    with pytest.raises(ValueError, match="the fitted start was"):
        batch.fit(model, X[:200], checkpoint=path)


def test_a_finished_model_takes_the_names_of_the_table_that_it_is_given(path):
    batch.fit(gaussians(), X[:200], checkpoint=path)
    model = batch.fit(gaussians(), pd.DataFrame(X[:200], columns=[*"abc"]), checkpoint=path)
    assert_array_equal(model.feature_names_in_, [*"abc"])


FLAGS = pd.DataFrame((X[:40, :2] > 1).astype(int), columns=[*"ab"])


@pytest.mark.parametrize("kind", ["category", bool])
def test_a_finished_model_is_not_given_for_columns_of_other_types(kind, path):
    first, second = (FLAGS.astype(float).astype({name: kind}) for name in "ab")
    earlier = batch.fit(generative.NaiveBayes(), first, labels[:40], checkpoint=path)
    model = batch.fit(generative.NaiveBayes(), second, labels[:40], checkpoint=path)
    assert bits(model) == bits(generative.NaiveBayes().fit(second, labels[:40])) != bits(earlier)


def test_other_names_of_covariates_and_of_numbered_columns_are_refused(path):
    fit = partial(batch.fit, statespace.StructuralSSM(), y[:40], checkpoint=path)
    fit(covariates=FLAGS)
    with pytest.raises(ValueError, match="the header of covariates was"):
        fit(covariates=FLAGS.set_axis([*"ba"], axis=1))
    fit = partial(batch.fit, graphical.BayesianNetwork(), checkpoint=path.with_name("network"))
    fit(FLAGS.set_axis([5, 7], axis=1))
    with pytest.raises(ValueError, match="the header of X was"):
        fit(FLAGS.set_axis([7, 5], axis=1))


def test_a_pipeline_keeps_a_seed_for_each_step_and_takes_no_nameless_function(path):
    pipeline = make_pipeline(GaussianRandomProjection(2), gaussians(random_state=None))
    first, second = (batch.fit(clone(pipeline), X[:200], checkpoint=path) for _ in range(2))
    assert bits(first[-1]) == bits(second[-1])
    pipeline = make_pipeline(FunctionTransformer(lambda x: x), gaussians())
    with pytest.raises(TypeError, match="knows a function by its name"):
        batch.fit(pipeline, X[:200], checkpoint=path.with_name("other"))


def test_bad_input_leaves_no_checkpoint_to_refuse_the_corrected_job(path):
    with pytest.raises(ValueError, match="max_iter"):
        batch.fit(gaussians(max_iter=-1), X[:200], checkpoint=path)
    with pytest.raises(TypeError, match="must be an estimator"):
        batch.fit(mixture.GaussianMixture, X[:200], checkpoint=path)
    assert not os.listdir(path.parent)


def test_a_fit_outlives_a_full_disk_and_its_checkpoint_stays_usable(
    steps, path, largest_file, monkeypatch
):
    monkeypatch.setattr(checkpoint_file, "LEAST_WAIT", 0)
    steps.stop(4, gaussians(), X, checkpoint=path)
    with largest_file(1000), pytest.warns(RuntimeWarning, match="Cannot update the checkpoint"):
        model = batch.fit(gaussians(), X, checkpoint=path)
    n_left, steps.count = steps.count, 0
    assert bits(batch.fit(gaussians(), X, checkpoint=path)) == bits(model)
    assert steps.count == n_left == 9 - 4


JOB = """
import sys, time
import numpy as np
from bayescore import batch, mixture
from bayescore._core import checkpoint_file, records

honest, checkpoint_file.LEAST_WAIT = records._append, 0

def append(stream, name, body, places):
    if name.endswith(" 5"):
        stream.write(body[:100])
        print("in the middle of a write", flush=True)
        time.sleep(60)
    honest(stream, name, body, places)

records._append = append
model = mixture.GaussianMixture(3, n_init=1, max_iter=8, random_state=0)
batch.fit(model, np.load("X.npy", mmap_mode="r"), checkpoint="fit.ckpt")
"""


def test_a_process_killed_while_it_writes_is_resumed(steps, path):
    np.save(path.parent / "X.npy", X)
    command = [sys.executable, "-c", JOB]
    with subprocess.Popen(command, cwd=path.parent, stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline()
            with pytest.raises(ValueError, match="a running job is using it"):
                batch.fit(gaussians(), X, checkpoint=path)
        finally:
            job.kill()
    assert job.returncode == -signal.SIGKILL
    assert bits(batch.fit(gaussians(), X, checkpoint=path)) == bits(gaussians().fit(X))
    assert steps.count == 9 - 4


# Exact in binary, so that they have one digest on every machine.
SAVED_X = np.arange(24.0)[:, None] / 4
SAVED_Y = np.abs(np.arange(24) % 12 - 6) / 4 + np.arange(24) * 7 % 5 / 16


@pytest.mark.filterwarnings("ignore:From step")
def test_an_unfinished_checkpoint_of_format_1_goes_on(path):
    shutil.copy(SAVED / "format1-unfinished.ckpt", path)
    model = gp.GPRegressor(n_init=1, random_state=0)
    expected = clone(model).fit(SAVED_X, SAVED_Y).predict(SAVED_X)
    batch.fit(model, SAVED_X, SAVED_Y, checkpoint=path)
    # Another BLAS may match the first step to the bit, and round a later one otherwise.
    assert_allclose(model.predict(SAVED_X), expected, rtol=1e-9)


def test_a_finished_checkpoint_of_format_1_gives_its_model(path, monkeypatch):
    shutil.copy(SAVED / "format1-finished.ckpt", path)
    monkeypatch.setattr(gp.GPRegressor, "fit", None)
    model = batch.fit(gp.GPRegressor(n_init=1, random_state=0), SAVED_X, SAVED_Y, checkpoint=path)
    covariance = model.kernel_(SAVED_X) + model.noise_variance_ * np.eye(24)
    centred = SAVED_Y - SAVED_Y.mean()
    expected = SAVED_Y.mean() + model.kernel_(SAVED_X) @ np.linalg.solve(covariance, centred)
    assert_allclose(model.predict(SAVED_X), expected, rtol=1e-9)
