"""Graph cuts and belief propagation on noisy images."""

import numpy as np
from scipy.ndimage import gaussian_filter

from bayescore.graphical import GridMRF

from .sizes import size

SIDE = size(512, 32)


def noisy_spins(side=2 * SIDE):
    """Blobs of ±1 under noise of sd 1, which is also the Ising field that they give."""
    generator = np.random.default_rng(0)
    truth = np.sign(gaussian_filter(generator.normal(size=(side, side)), 16))
    return truth + generator.normal(size=(side, side))


def noisy_labels(side=SIDE, n_labels=8):
    """Potts fields that favour blobs of each label, under noise."""
    generator, shape = np.random.default_rng(0), (side, side, n_labels)
    truth = gaussian_filter(generator.normal(size=shape), (16, 16, 0)).argmax(axis=-1)
    return 1.5 * np.eye(n_labels)[truth] + generator.normal(size=shape)


class Cut:
    params = ((0.3, 2.0, 10.0),)
    param_names = ("coupling",)

    def setup(self, coupling):
        self.model = GridMRF(noisy_spins(), coupling)

    def time_most_probable(self, coupling):
        self.model.most_probable(method="cuts")

    peakmem_most_probable = time_most_probable


class BlankCut:
    """No field between two clamped sides, so all the flow crosses the grid."""

    def setup(self):
        fields = np.zeros((SIDE, SIDE))
        fields[0], fields[-1] = np.inf, -np.inf
        self.model = GridMRF(fields, 1.0)

    def time_most_probable(self):
        self.model.most_probable(method="cuts")


class Potts:
    def setup(self):
        self.model = GridMRF(noisy_labels(), 0.7)

    def time_expansion(self):
        self.model.most_probable(method="cuts")

    def track_expansion_log_weight(self):
        return self.model.most_probable(method="cuts").log_value

    def time_loopy(self):
        self.model.marginals(method="loopy")

    def time_max_product(self):
        self.model.most_probable(method="loopy")

    peakmem_expansion = time_expansion
    peakmem_loopy = time_loopy
    peakmem_max_product = time_max_product
