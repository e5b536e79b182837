"""Belief propagation, a factor at a time, with messages kept as logarithms.

Every table must peak at 0 and allow each state of each member, so that messages are finite.
Indices come from the caller's arrays, so bounds are checked throughout.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp, fabs, log

from bayescore._native.pacing cimport pace
from bayescore._native.sums cimport log_add

cdef enum Algebra:
    PLAIN  # sums of products
    LOGS  # the same, on logarithms
    PEAKS  # maxima of sums


cdef inline double combined(Algebra algebra, double a, double b) noexcept nogil:
    if algebra == PLAIN:
        return a + b
    if algebra == PEAKS or fabs(a - b) > 40 or a == -INFINITY:
        return max(a, b)
    return log_add(a, b)


cdef inline double shrunk(double x) noexcept nogil:
    """A cheap bound on exp(x) from above, for x <= 0."""
    cdef double root = 1 / (1 - x / 8)
    root *= root
    root *= root
    return root * root if x > -40 else 0


@cython.final
@cython.boundscheck(True)
cdef class Messages:
    """Messages from packed factors to their members. ``totals`` are each state's log belief."""

    cdef const Py_ssize_t[::1] sizes, member_starts, members, cell_starts, state_starts, slots
    cdef const double[::1] cells, weights
    cdef readonly double[::1] totals
    cdef double[::1] messages, cavities, sums, joint
    cdef double floor
    cdef bint maximize
    cdef Py_ssize_t done

    def __init__(self, packed, state_starts, bint maximize):
        self.sizes, self.member_starts, self.members, self.cell_starts, self.cells = packed
        self.state_starts, self.maximize = state_starts, maximize
        sizes, cells = np.asarray(self.sizes), np.asarray(self.cells)
        lengths = sizes[np.asarray(self.members)]
        self.slots = np.concatenate([[0], np.cumsum(lengths)]).astype(np.intp)
        self.messages, self.cavities, self.sums = np.zeros((3, lengths.sum()))
        self.totals = np.zeros(sizes.sum())
        self.joint = np.zeros(np.diff(self.cell_starts).max(initial=1))
        self.weights = np.exp(cells)
        # No message of a tree is this low. Round a loop of zeros they can fall without limit.
        firsts = np.delete(self.cell_starts, -1)
        lows = np.minimum.reduceat(np.where(cells > -np.inf, cells, 0), firsts)
        self.floor = lows.sum() - np.log(sizes).sum() - 50

    cdef int listen(self, Py_ssize_t factor) except -1 nogil:
        """Find the cavities: each member's log belief without this factor, with a peak of 0."""
        cdef Py_ssize_t edge, slot, shift
        cdef double peak
        for edge in range(self.member_starts[factor], self.member_starts[factor + 1]):
            shift, peak = self.state_starts[self.members[edge]] - self.slots[edge], -INFINITY
            for slot in range(self.slots[edge], self.slots[edge + 1]):
                self.cavities[slot] = self.totals[slot + shift] - self.messages[slot]
                peak = max(peak, self.cavities[slot])
            for slot in range(self.slots[edge], self.slots[edge + 1]):
                self.cavities[slot] -= peak
        return pace(&self.done, self.cell_starts[factor + 1] - self.cell_starts[factor])

    cdef inline Py_ssize_t multiply(self, Py_ssize_t factor, Algebra algebra) except -1 nogil:
        """Fill ``joint`` with the table times its cavities, and return its length."""
        cdef Py_ssize_t edge, row, state, size, slot, n = 1, first = self.cell_starts[factor]
        cdef double value
        self.joint[0] = 1 if algebra == PLAIN else 0
        for edge in range(self.member_starts[factor], self.member_starts[factor + 1]):
            size = self.slots[edge + 1] - self.slots[edge]
            for state in range(size):
                slot = self.slots[edge] + state
                value = self.cavities[slot]
                self.sums[slot] = value if algebra != PLAIN else exp(value) if value else 1
            for row in range(n - 1, -1, -1):
                value = self.joint[row]
                for state in range(size):
                    slot = self.slots[edge] + state
                    self.joint[row * size + state] = (
                        value * self.sums[slot] if algebra == PLAIN else value + self.sums[slot]
                    )
            n *= size
        for row in range(n):
            if algebra == PLAIN:
                self.joint[row] *= self.weights[first + row]
            else:
                self.joint[row] += self.cells[first + row]
        return n

    cdef inline int marginalize(self, Py_ssize_t factor, Algebra algebra) except -1 nogil:
        """Fill ``sums`` with the log marginals of ``joint``. False if one of them underflowed."""
        cdef Py_ssize_t edge, row, state, size, slot, n = self.multiply(factor, algebra)
        cdef double value, total, nothing = 0 if algebra == PLAIN else -INFINITY
        for edge in range(self.member_starts[factor + 1] - 1, self.member_starts[factor] - 1, -1):
            slot, size = self.slots[edge], self.slots[edge + 1] - self.slots[edge]
            n //= max(size, 1)
            for state in range(size):
                self.sums[slot + state] = nothing
            for row in range(n):
                total = nothing
                for state in range(size):
                    value = self.joint[row * size + state]
                    self.sums[slot + state] = combined(algebra, self.sums[slot + state], value)
                    total = combined(algebra, total, value)
                self.joint[row] = total
            if algebra == PLAIN:
                for state in range(size):
                    if self.sums[slot + state] < 1e-280:
                        return False
                    self.sums[slot + state] = log(self.sums[slot + state])
        return True

    cdef int believe(self, Py_ssize_t factor) except -1 nogil:
        self.listen(factor)
        if self.maximize:
            self.marginalize(factor, PEAKS)
        elif not self.marginalize(factor, PLAIN):
            self.marginalize(factor, LOGS)
        return 0

    cdef double send(self, Py_ssize_t edge, double damping) except -1 nogil:
        """Update a message. Return the greatest change that it asks of a belief."""
        cdef Py_ssize_t slot, shift = self.state_starts[self.members[edge]] - self.slots[edge]
        cdef double peak = -INFINITY, old_peak = -INFINITY, new_peak = -INFINITY, change = 0
        cdef double step, old
        for slot in range(self.slots[edge], self.slots[edge + 1]):
            self.sums[slot] -= self.cavities[slot]
            peak = max(peak, self.sums[slot])
        for slot in range(self.slots[edge], self.slots[edge + 1]):
            step = max(self.sums[slot] - peak, self.floor) - self.messages[slot]
            self.sums[slot] = step
            old_peak = max(old_peak, self.totals[slot + shift])
            new_peak = max(new_peak, self.totals[slot + shift] + step)
        for slot in range(self.slots[edge], self.slots[edge + 1]):
            step, old = self.sums[slot], self.totals[slot + shift] - old_peak
            # A belief that is on its way to zero has settled; one that climbs from e^-800 has not.
            change = max(change, (step + old_peak - new_peak) / (1 - old))
            change = max(change, (new_peak - old_peak - step) * shrunk(old))
            self.messages[slot] += (1 - damping) * step
            self.totals[slot + shift] += (1 - damping) * step
        return change

    def sweep(self, const Py_ssize_t[::1] order, const double[::1] damping):
        """Update the factors in ``order``. Return how far they were from a fixed point."""
        cdef Py_ssize_t i, factor, edge
        cdef double change = 0
        with nogil:
            for i in range(order.shape[0]):
                factor = order[i]
                self.believe(factor)
                for edge in range(self.member_starts[factor], self.member_starts[factor + 1]):
                    change = max(change, self.send(edge, damping[factor]))
        return change

    def factor_terms(self):
        """The sum over factors of the expected log table and the entropy, under their beliefs."""
        cdef Py_ssize_t factor, edge, slot
        cdef double total = 0, log_sum
        for factor in range(self.member_starts.shape[0] - 1):
            self.listen(factor)
            self.marginalize(factor, LOGS)
            log_sum = self.joint[0]
            total += log_sum
            for edge in range(self.member_starts[factor], self.member_starts[factor + 1]):
                for slot in range(self.slots[edge], self.slots[edge + 1]):
                    total -= exp(self.sums[slot] - log_sum) * self.cavities[slot]
        return total

    def decode(self, const Py_ssize_t[::1] order, Py_ssize_t[::1] states):
        """Fill the negative ``states``: each factor's best cell that agrees with those before."""
        cdef Py_ssize_t i, factor, first, last, edge, cell, rest, best, state, size
        for i in range(order.shape[0]):
            factor, best = order[i], -1
            first, last = self.member_starts[factor], self.member_starts[factor + 1]
            self.listen(factor)
            for cell in range(self.multiply(factor, PEAKS)):
                if best >= 0 and self.joint[cell] <= self.joint[best]:
                    continue
                rest = cell
                for edge in range(last - 1, first - 1, -1):
                    size, state = max(self.sizes[self.members[edge]], 1), states[self.members[edge]]
                    if state >= 0 and state != rest % size:
                        break
                    rest //= size
                else:
                    best = cell
            for edge in range(last - 1, first - 1, -1):
                size = max(self.sizes[self.members[edge]], 1)
                states[self.members[edge]] = best % size
                best //= size
