"""Minimum cuts of a grid: the best split into two labels, and the best expansion of one label."""

import numpy as np

from libc.math cimport fabs
from libc.stdint cimport uint8_t

from bayescore._native.cuts_flow cimport (
    FAR, FREE, ROOT, SINK, SOURCE, Flow, Node, activate, beside, drain,
)
from bayescore._native.lattice cimport (
    DOWN, LEFT, MAX_LABELS, RIGHT, UP, Edges, column_beside, coupling, edges_of, row_beside,
)
from bayescore._native.layout cimport require
from bayescore._native.pacing cimport pace

NODE_BYTES = sizeof(Node)
MAX_NODES = FAR - 1


cdef enum:
    # Rows whose flow is settled before the next are looked at, so that the work stays in cache.
    BAND = 32


cdef inline void pass_on(Node* v, Node* u, int d, double share) noexcept nogil:
    """Hand a share of v's excess or lack to u, as far as the arc between them allows."""
    cdef double amount = max(min(v.excess * share, v.residual[d]), -u.residual[d ^ 2])
    # Where there is no field, nothing cancels, and each crumb would need a path of its own.
    if u.excess == 0:
        return
    v.excess -= amount
    u.excess += amount
    v.residual[d] -= amount
    u.residual[d ^ 2] += amount


cdef class Cutter:
    """Cuts of one grid, whose edges pay their non-negative weight where their ends agree."""

    cdef Flow flow
    cdef Edges edges
    cdef object memory, arrays
    cdef Py_ssize_t height, width, pitch

    def __cinit__(
        self, const double[:, :] vertical not None, const double[:, :] horizontal not None
    ):
        self.edges, self.arrays = edges_of(vertical, horizontal), (vertical, horizontal)
        cdef Py_ssize_t height = self.edges.height, width = self.edges.width, borders, d
        require(<double>height * (width | 1) <= MAX_NODES, "the grid has too many pixels")
        # Rows a power of two apart would share cache sets.
        self.height, self.width, self.pitch = height, width, width | 1
        self.memory = np.empty((height * self.pitch + 1) * sizeof(Node), np.uint8)
        cdef uint8_t[::1] raw = self.memory
        self.flow.nodes = <Node*>(&raw[0] + (-<size_t>&raw[0]) % 64)

        # A free grid wraps round too, through arcs of no capacity.
        cdef Py_ssize_t step, side
        for borders in range(16):
            for d in range(4):
                step = (self.pitch if d & 1 else 1) * (-1 if d & 2 else 1)
                side = height if d & 1 else width
                if borders >> d & 1:
                    step *= 1 - side
                self.flow.offsets[borders][d] = step * <Py_ssize_t>sizeof(Node)

    cdef inline Node* _row(self, Py_ssize_t r) noexcept nogil:
        return self.flow.nodes + r * self.pitch

    cdef inline Node* _reset(self, Py_ssize_t r, Py_ssize_t c) noexcept nogil:
        cdef Node* v = self._row(r) + c
        v.stamp, v.depth, v.active = 0, 0, False
        v.borders = (
            (c == self.width - 1) << RIGHT | (r == self.height - 1) << DOWN
            | (c == 0) << LEFT | (r == 0) << UP
        )
        return v

    cdef inline void _plant(self, Py_ssize_t r) noexcept nogil:
        cdef Node* v
        cdef Py_ssize_t c
        for c in range(self.width):
            v = self._row(r) + c
            v.tree, v.parent = (v.excess > 0) * SOURCE + (v.excess < 0) * SINK, ROOT

    cdef int _solve(self) except -1 nogil:
        """Leave as SOURCE the source's side of a minimum cut."""
        cdef Flow* f = &self.flow
        cdef Node* v
        cdef Node* u
        cdef Py_ssize_t r, c, blank = 0
        cdef int d
        cdef bint grows
        f.first_active = f.first_orphan = -1
        f.clock = f.effort = 0
        # Moving excess along an arc changes every cut by the same amount. Swept downstream, most
        # noise cancels against its surroundings with no search at all.
        for r in range(self.height):
            for c in range(self.width):
                v = self._row(r) + c
                blank += beside(f, v, DOWN).excess == 0 and v.residual[DOWN] > 0
                pass_on(v, beside(f, v, RIGHT), RIGHT, 0.5)
                pass_on(v, beside(f, v, DOWN), DOWN, 1.0)
            self._plant(r)
            self._row_done()
        self._plant(0)  # The last row may have wrapped round to it.
        for r in range(self.height):
            for c in range(self.width):
                v = self._row(r) + c
                grows = False
                if v.tree == SOURCE:
                    for d in range(4):
                        grows |= (v.residual[d] > 0) & (beside(f, v, d).tree != SOURCE)
                elif v.tree == SINK:
                    for d in range(4):
                        u = beside(f, v, d)
                        grows |= (u.residual[d ^ 2] > 0) & (u.tree == FREE)
                if grows:
                    activate(f, v)
            self._row_done()
            # Across blank regions the trees must grow together, or the first would take them all.
            if r % BAND == BAND - 1 and 16 * blank < self.height * self.width:
                drain(f)
        return drain(f)

    cdef inline int _row_done(self) except -1 nogil:
        return pace(&self.flow.effort, self.width)

    def split(self, const double[:, :] gains not None, uint8_t[:, ::1] labels not None):
        """Write the labels in {0, 1} that maximize Σ gain × label + Σ weight × [ends agree]."""
        cdef Py_ssize_t r, c
        cdef int d
        cdef Node* v
        require(
            gains.shape[0] == labels.shape[0] == self.height
            and gains.shape[1] == labels.shape[1] == self.width,
            "gains and labels must have the shape of the grid",
        )
        with nogil:
            for r in range(self.height):
                for c in range(self.width):
                    v = self._reset(r, c)
                    v.excess = gains[r, c]
                    for d in range(4):
                        v.residual[d] = coupling(&self.edges, r, c, d)
                self._row_done()
            self._solve()
            for r in range(self.height):
                for c in range(self.width):
                    labels[r, c] = self._row(r)[c].tree == SOURCE
                self._row_done()

    cdef inline uint8_t _label_beside(
        self, const uint8_t* labels, Py_ssize_t r, Py_ssize_t c, int d
    ) noexcept nogil:
        return labels[row_beside(&self.edges, r, d) * self.width + column_beside(&self.edges, c, d)]

    cdef int _pose(
        self, const double[:, :, :] fields, const uint8_t* labels, int label
    ) except -1 nogil:
        """The cut in which a pixel on the source's side takes the label."""
        cdef Py_ssize_t r, c
        cdef int d, own, other
        cdef double weight, gain
        cdef Node* v
        for r in range(self.height):
            for c in range(self.width):
                v, own = self._reset(r, c), labels[r * self.width + c]
                if own >= fields.shape[2]:
                    with gil:
                        raise ValueError("a label has no field")
                if own == label:
                    v.excess = 0
                    for d in range(4):
                        v.residual[d] = 0
                    continue
                gain = fields[r, c, label] - fields[r, c, own]
                for d in range(4):
                    weight = coupling(&self.edges, r, c, d)
                    other = self._label_beside(labels, r, c, d)
                    if other == own:
                        v.residual[d] = weight
                    elif other == label:
                        v.residual[d] = 0
                        gain += weight
                    else:
                        # Both must move to agree: x y = (x + y - [x != y]) / 2.
                        v.residual[d] = weight / 2
                        gain += weight / 2
                v.excess = gain
            self._row_done()
        return 0

    cdef int _improves(
        self, const double[:, :, :] fields, const uint8_t* labels, int label
    ) except -1 nogil:
        """Whether the move gains more than rounding could, so that ties cannot cycle."""
        cdef Py_ssize_t r, c
        cdef int d, own, other
        cdef double term, gain = 0, size = 0
        cdef Node* v
        for r in range(self.height):
            for c in range(self.width):
                v, own = self._row(r) + c, labels[r * self.width + c]
                if v.tree != SOURCE or own >= fields.shape[2]:
                    continue
                term = fields[r, c, label] - fields[r, c, own]
                gain, size = gain + term, size + fabs(term)
                for d in range(4):
                    other = self._label_beside(labels, r, c, d)
                    if beside(&self.flow, v, d).tree == SOURCE:
                        term = 0.5 * (other != own)  # The other end counts this edge too.
                    else:
                        term = (other == label) - (other == own)
                    term *= coupling(&self.edges, r, c, d)
                    gain, size = gain + term, size + fabs(term)
            self._row_done()
        return gain > 1e-13 * size

    def expand(
        self, const double[:, :, :] fields not None, uint8_t[:, ::1] labels not None, int label
    ):
        """Give ``label`` to the set of pixels that gains most by it. Return whether any does.

        The score is Σ fields[pixel, its label] + Σ weight × [ends agree].
        """
        cdef Py_ssize_t r, c
        cdef bint better
        require(
            fields.shape[0] == labels.shape[0] == self.height
            and fields.shape[1] == labels.shape[1] == self.width,
            "fields and labels must have the shape of the grid",
        )
        require(0 <= label < min(fields.shape[2], MAX_LABELS), "the label has no field")
        with nogil:
            self._pose(fields, &labels[0, 0], label)
            self._solve()
            better = self._improves(fields, &labels[0, 0], label)
            if better:
                for r in range(self.height):
                    for c in range(self.width):
                        if self._row(r)[c].tree == SOURCE:
                            labels[r, c] = label
                    self._row_done()
        return better
