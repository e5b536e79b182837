"""Belief propagation on a Potts grid, by sweeps along its rows and columns."""

import numpy as np

from libc.math cimport exp
from libc.stdint cimport uint8_t

from bayescore._native.grid_messages_rules cimport (
    BATCH, add_edge, first_largest, send, send_exactly,
)
from bayescore._native.lattice cimport (
    DOWN, MAX_LABELS, RIGHT, Edges, column_beside, coupling, edges_of, row_beside,
)
from bayescore._native.layout cimport require
from bayescore._native.pacing cimport pace
from bayescore._native.sums cimport log_sum


def floats_needed(height, width, n_labels):
    """The size of the messages and of their scratch."""
    padded = -(-height // BATCH) * width + -(-width // BATCH) * height
    return BATCH * (2 * n_labels * padded + (n_labels + 1) * max(height, width))


cdef class Messages:
    """The messages for Σ unary[pixel, its label] + Σ scale × coupling × [ends agree].

    Each pixel's terms are finite or -inf, and the largest is zero.
    """

    cdef const double[:, :, ::1] unary
    cdef Edges edges
    cdef object arrays
    # Messages along rows and along columns: by strip, place along it, whether the sender comes
    # after or before, label, and line.
    cdef double[:, :, :, :, ::1] in_rows, in_columns
    # For the strip in hand: each pixel's terms plus its messages from the sides, and the weights.
    cdef double[:, :, ::1] bases
    cdef double[:, ::1] weights
    cdef Py_ssize_t height, width, n, effort
    cdef double scale
    cdef bint maximize

    def __cinit__(
        self,
        const double[:, :, ::1] unary not None,
        const double[:, :] vertical not None,
        const double[:, :] horizontal not None,
        double scale,
        bint maximize,
    ):
        cdef Py_ssize_t height = unary.shape[0], width = unary.shape[1], n = unary.shape[2]
        self.edges, self.arrays = edges_of(vertical, horizontal), (vertical, horizontal)
        require(
            height == self.edges.height and width == self.edges.width and 2 <= n <= MAX_LABELS,
            "unary has a bad shape",
        )
        self.unary, self.height, self.width, self.n = unary, height, width, n
        self.scale, self.maximize = scale, maximize
        self.in_rows = np.zeros(((height + BATCH - 1) // BATCH, width, 2, n, BATCH))
        self.in_columns = np.zeros(((width + BATCH - 1) // BATCH, height, 2, n, BATCH))
        self.bases = np.empty((max(height, width), n, BATCH))
        self.weights = np.empty((max(height, width), BATCH))

    cdef inline int _spend(self, Py_ssize_t n_pixels) except -1 nogil:
        return pace(&self.effort, 4 * n_pixels * self.n)

    cdef inline double _weight(self, Py_ssize_t r, Py_ssize_t c, int d) noexcept nogil:
        return self.scale * coupling(&self.edges, r, c, d)

    cdef inline double* _inbox(self, size_t r, size_t c, int d) noexcept nogil:
        """A pixel's message from direction d, with labels BATCH apart."""
        if d & 1:
            return &self.in_columns[c // BATCH, r, d >> 1, 0, c % BATCH]
        return &self.in_rows[r // BATCH, c, d >> 1, 0, r % BATCH]

    cdef inline void _hear(self, Py_ssize_t r, Py_ssize_t c, int d, double* h) noexcept nogil:
        cdef const double* message = self._inbox(r, c, d)
        cdef Py_ssize_t k
        for k in range(self.n):
            h[k] += message[k * BATCH]

    cdef inline void _cavity(self, Py_ssize_t r, Py_ssize_t c, int d, double* out) noexcept nogil:
        """A pixel's terms and its messages from all directions but d."""
        cdef Py_ssize_t k
        for k in range(self.n):
            out[k] = self.unary[r, c, k]
        for k in range(1, 4):
            self._hear(r, c, d ^ k, out)

    cdef inline void _belief(self, Py_ssize_t r, Py_ssize_t c, double* out) noexcept nogil:
        self._cavity(r, c, RIGHT, out)
        self._hear(r, c, RIGHT, out)

    cdef inline int _load(self, Py_ssize_t first, int d) except -1 nogil:
        """Fill the bases and weights of the strip that runs in direction d from line ``first``."""
        cdef Py_ssize_t length = self.height if d == DOWN else self.width, n = self.n
        cdef Py_ssize_t lines = (self.width if d == DOWN else self.height) - first
        cdef Py_ssize_t count = min(lines, <Py_ssize_t>BATCH), place, i, k, r, c
        # Strides from one line of the strip to the next.
        cdef Py_ssize_t own_step = n if d == DOWN else n * self.width, side_step = 2 * n * BATCH
        cdef const double* own
        cdef const double* sides
        cdef double* base
        for place in range(length):
            r, c = place if d == DOWN else first, first if d == DOWN else place
            own, sides = &self.unary[r, c, 0], self._inbox(r, c, d ^ 1)
            base = &self.bases[place, 0, 0]
            for k in range(n):
                for i in range(count):
                    base[k * BATCH + i] = own[i * own_step + k] + (
                        sides[i * side_step + k * BATCH] + sides[i * side_step + (n + k) * BATCH]
                    )
            for i in range(count):
                self.weights[place, i] = self._weight(r + i * (d != DOWN), c + i * (d == DOWN), d)
            for i in range(count, BATCH):
                self.weights[place, i] = 0
                for k in range(n):
                    base[k * BATCH + i] = 0
            self._spend(BATCH)
        return 0

    cdef double _along(self, int d, double damping) except -1 nogil:
        """Send in direction d, RIGHT or DOWN, and back again."""
        cdef double h[MAX_LABELS * BATCH]
        cdef Py_ssize_t length = self.height if d == DOWN else self.width
        cdef Py_ssize_t edges = self.edges.n_down if d == DOWN else self.edges.n_across
        cdef Py_ssize_t strips = self.in_columns.shape[0] if d == DOWN else self.in_rows.shape[0]
        cdef Py_ssize_t size = self.n * BATCH, strip, turn, edge, sender, receiver
        cdef bint forward
        cdef double change = 0, moved
        cdef double* boxes
        for strip in range(strips if edges else 0):
            if d == DOWN:
                self._load(strip * BATCH, DOWN)
                boxes = &self.in_columns[strip, 0, 0, 0, 0]
            else:
                self._load(strip * BATCH, RIGHT)
                boxes = &self.in_rows[strip, 0, 0, 0, 0]
            for turn in range(2 * edges):
                forward = turn < edges
                edge = turn if forward else 2 * edges - 1 - turn
                sender, receiver = edge, edge + 1 if edge + 1 < length else 0
                if not forward:
                    sender, receiver = receiver, sender
                moved = send(
                    &self.bases[sender, 0, 0], boxes + (2 * sender + forward) * size,
                    &self.weights[edge, 0], boxes + (2 * receiver + forward) * size,
                    h, self.n, damping, self.maximize,
                )
                change = max(change, moved)
                self._spend(BATCH)
        return change

    def sweep(self, double damping):
        """Send along every row both ways, then every column. Return the most undamped change."""
        cdef double across, down
        with nogil:
            across = self._along(RIGHT, damping)
            down = self._along(DOWN, damping)
        return max(across, down)

    def log_partition(self):
        """The Bethe estimate, Σ log Z_i + Σ log(Z_ij / (Z_i Z_j)), from unnormalized beliefs."""
        cdef double here[MAX_LABELS]
        cdef double there[MAX_LABELS]
        cdef double total = 0, row, weight
        cdef Py_ssize_t r, c, k, below, right
        cdef int d, degree
        cdef const Edges* e = &self.edges
        with nogil:
            for r in range(self.height):
                row = 0
                for c in range(self.width):
                    degree = 0
                    for d in range(4):
                        weight = self._weight(r, c, d)
                        degree += weight != 0
                        if weight == 0 or d & 2:
                            continue
                        self._cavity(r, c, d, here)
                        send_exactly(here, self.n, weight)
                        below, right = row_beside(e, r, d), column_beside(e, c, d)
                        self._cavity(below, right, d ^ 2, there)
                        for k in range(self.n):
                            there[k] += here[k]
                        row += log_sum(there, self.n) + max(weight, 0.0)
                    self._belief(r, c, here)
                    row += (1 - degree) * log_sum(here, self.n)
                    self._spend(4)
                total += row
        return total

    def marginals(self, double[:, :, ::1] out not None):
        """Write the normalized beliefs. ``out`` may be the unary terms, which are then spent."""
        cdef double h[MAX_LABELS]
        cdef double top, total
        cdef Py_ssize_t r, c, k
        require(
            out.shape[0] == self.height and out.shape[1] == self.width and out.shape[2] == self.n,
            "out must have the shape of the unary terms",
        )
        with nogil:
            for r in range(self.height):
                for c in range(self.width):
                    self._belief(r, c, h)
                    top, total = h[first_largest(h, self.n)], 0
                    for k in range(self.n):
                        h[k] = exp(h[k] - top)
                        total += h[k]
                    for k in range(self.n):
                        out[r, c, k] = h[k] / total
                    self._spend(1)

    cdef int _check(self, uint8_t[:, ::1] labels) except -1:
        return require(
            labels.shape[0] == self.height and labels.shape[1] == self.width,
            "labels must have the shape of the grid",
        )

    def decode(self, uint8_t[:, ::1] labels not None):
        """Label the pixels in turn, each given those before it, so that ties break consistently.

        Return the score, with each edge counted from the better of agreeing and differing.
        """
        cdef double h[MAX_LABELS]
        cdef double paid[MAX_LABELS]
        cdef double total = 0
        cdef Py_ssize_t r, c, k, row, column
        cdef int d
        cdef const Edges* e = &self.edges
        self._check(labels)
        with nogil:
            for r in range(self.height):
                for c in range(self.width):
                    for k in range(self.n):
                        h[k], paid[k] = 0, self.unary[r, c, k]
                    for d in range(4):
                        row, column = row_beside(e, r, d), column_beside(e, c, d)
                        if row < r or column < c:
                            add_edge(paid, self.n, labels[row, column], self._weight(r, c, d))
                        else:
                            self._hear(r, c, d, h)
                    for k in range(self.n):
                        h[k] += paid[k]
                    k = first_largest(h, self.n)
                    labels[r, c] = k
                    total += paid[k]
                    self._spend(1)
        return total

    def polish(self, uint8_t[:, ::1] labels not None):
        """Give each pixel in turn its best label beside its neighbours'. Return if any changed."""
        cdef double h[MAX_LABELS]
        cdef Py_ssize_t r, c, k, own
        cdef int d
        cdef bint changed = False
        cdef const Edges* e = &self.edges
        self._check(labels)
        with nogil:
            for r in range(self.height):
                for c in range(self.width):
                    for k in range(self.n):
                        h[k] = self.unary[r, c, k]
                    for d in range(4):
                        own = labels[row_beside(e, r, d), column_beside(e, c, d)]
                        add_edge(h, self.n, own, self._weight(r, c, d))
                    k, own = first_largest(h, self.n), labels[r, c]
                    # No term is positive, so this margin is above rounding and ties cannot cycle.
                    if own >= self.n or h[k] * (1 + 1e-14) > h[own]:
                        labels[r, c], changed = k, True
                    self._spend(1)
        return changed
