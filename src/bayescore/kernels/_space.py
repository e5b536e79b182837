"""The coordinates in which a search moves hyperparameters."""

import numpy as np

from bayescore._core.arrays import Vector
from bayescore.kernels._base import Kernel
from bayescore.kernels._slot import Slot


class KernelSpace:
    """A point holds the logarithm of each free hyperparameter, over its ``unit``.

    The kernel's slots come first, and a model may add its own. ``trimmed`` are the same slots,
    started without the tails of the columns.
    """

    def __init__(
        self, kernel: Kernel, slots: list[Slot], trimmed: list[Slot] | None = None
    ) -> None:
        def joined(field: str, source: list[Slot] = slots) -> Vector:
            return np.concatenate([getattr(slot, field) for slot in source])

        trimmed = trimmed or slots
        self._kernel, self._values = kernel, joined("value")
        self.limits = np.stack([joined("low"), joined("high")])
        self.free = self.limits[0] < self.limits[1]
        self.limits[0, self.free] = np.minimum(self.limits[0], joined("low", trimmed))[self.free]
        self.unit = joined("unit")[self.free]
        self.start = np.log(self._values[self.free]) / self.unit
        self.typicals = [
            np.log(joined("typical", source)[self.free]) / self.unit for source in (slots, trimmed)
        ]
        self.box = np.log(np.clip(self.limits[:, self.free], 1e-300, 1e300)) / self.unit
        roles = np.concatenate([[slot.role] * len(slot.value) for slot in slots])
        self.roles = roles[self.free]

    def _with_free(self, free_values: Vector) -> Vector:
        values = self._values.copy()
        values[self.free] = np.clip(free_values, *self.limits[:, self.free])
        return values

    def values(self, point: Vector | None) -> Vector:
        """Those of every slot. None is the start, with no rounding through a logarithm."""
        return self._values.copy() if point is None else self._with_free(np.exp(point * self.unit))

    def shifted(self, shift: Vector) -> Kernel:
        """The kernel at ``start + shift``, if the slots are all its own."""
        moved = self._values[self.free] * np.exp(shift * self.unit)
        return self._kernel._with_values(self._with_free(moved))

    def slope(self, gradient: Vector) -> Vector:
        """From a gradient for the logarithms of all the values to one for a point."""
        return gradient[self.free] * self.unit
