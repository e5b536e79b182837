import gzip

import numpy as np
from numpy.testing import assert_allclose

from bayescore.hmm import CategoricalHMM, PoissonHMM


def test_earthquakes_match_zucchini_and_macdonald(reference_data):
    X = np.loadtxt(reference_data / "earthquakes.csv", delimiter=",", skiprows=1)[:, 1]
    model = PoissonHMM(2, lambdas_init=[10, 30], transmat_init=[[0.9, 0.1], [0.1, 0.9]], tol=1e-9)
    history = model.fit(X).history_[[0, 1, 2, -1]]
    assert_allclose(-history, [413.27542, 343.76023, 343.13618, 341.87870], atol=5e-6, rtol=0)
    assert_allclose(model.lambdas_[:, 0], [15.421, 26.018], atol=5e-4, rtol=0)
    assert_allclose(PoissonHMM(2, random_state=0).fit(X).score(X), -341.87870, atol=2e-3)


def test_lambda_phage_splits_into_long_segments_by_gc_content(reference_data):
    with gzip.open(reference_data / "lambda_phage.fa.gz", "rt") as stream:
        X = np.array(["ACGT".index(base) for line in list(stream)[1:] for base in line.strip()])
    model = CategoricalHMM(2, random_state=0).fit(X)
    rich = model.predict(X) == model.emissionprob_[:, 1:3].sum(axis=1).argmax()
    strong = (X == 1) | (X == 2)
    # Starting in the GC-rich state is a local top, 2.3 nats lower.
    assert not rich[0]
    assert 3 <= np.count_nonzero(np.diff(rich)) <= 10
    assert rich[1000:21000].all()
    assert not rich[23000:28000].any()
    assert strong[rich].mean() - strong[~rich].mean() > 0.1
