"""Kernel blocks and Cholesky updates."""

import numpy as np

from bayescore import kernels, linalg

from .sizes import size

KERNELS = {
    "rbf": kernels.RBF(2.0, 1.0),
    "matern 5/2": kernels.Matern(2.0, 1.0),
    "matern 1": kernels.Matern(2.0, 1.0, nu=1.0),
    "rational quadratic": kernels.RationalQuadratic(2.0, 1.0, alpha=1.5),
    "periodic": kernels.Periodic(2.0, 1.0, period=3.0),
    "polynomial": kernels.Polynomial(0.1, offset=1.0, degree=3),
}


class KernelBlock:
    params = list(KERNELS)
    param_names = ["kernel"]

    def setup(self, name):
        self.X = np.random.default_rng(0).normal(size=(size(2000, 100), 8))

    def time_block(self, name):
        KERNELS[name](self.X)


class Cholesky:
    def setup(self):
        X = np.random.default_rng(0).normal(size=size((1000, 2000), (50, 100)))
        self.factor, self.vector = np.linalg.cholesky(X @ X.T), X[:, 0].copy()

    def time_update(self):
        linalg.cholesky_update(self.factor, self.vector)

    def time_downdate(self):
        linalg.cholesky_downdate(self.factor, self.vector)

    def time_delete(self):
        linalg.cholesky_delete(self.factor, 0)

    peakmem_update = time_update
    peakmem_downdate = time_downdate
