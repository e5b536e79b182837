"""Sparse Gaussian process classification, on one thread."""

from bayescore.gp import SparseGPClassifier
from bayescore.kernels import RBF

from .data import robot_arm
from .sizes import size


def reaches(n_rows):
    """Whether a robot arm reaches further than its mean, and 10,000 more rows to test on."""
    X, reach = robot_arm(n_rows + 10_000)
    return X[:n_rows], reach[:n_rows] > 0, X[n_rows:], reach[n_rows:] > 0


class SparseClassification:
    params = size([10_000, 40_000], [1000])
    param_names = ["n_rows"]

    def setup(self, n_rows):
        self.X, self.y, self.X_test, self.y_test = reaches(n_rows)
        self.model = SparseGPClassifier(
            RBF(3.0, 100.0), n_active=size(256, 32), optimize=False, random_state=0, n_jobs=1
        )

    def time_fit(self, n_rows):
        self.model.fit(self.X, self.y)

    peakmem_fit = time_fit

    def track_log_loss(self, n_rows):
        model = self.model.fit(self.X, self.y)
        return -model.log_likelihood(self.X_test, self.y_test) / len(self.y_test)
