"""Samplers for Ising and Potts models on a grid."""

from cpython.object cimport PyObject
from libc.math cimport INFINITY, log
from libc.stdint cimport INT32_MAX, int32_t, uint8_t, uint32_t
from libc.string cimport memset

from bayescore._native.lattice cimport MAX_LABELS, plane_of
from bayescore._native.layout cimport require
from bayescore._native.pacing cimport pace_polling
from bayescore._native.sampling cimport bitgen_t, stream_of
from bayescore._native.spins_clusters cimport bond_row
from bayescore._native.spins_gibbs cimport (
    BATCH, binary_row, capped, coupled_row, draw_bit, draw_labels, potts_row,
)
from bayescore._native.spins_rows cimport Grid, next_uint64, own_odds, row_of

import numpy as np

cdef double ZERO = 0
cdef double CUTS[257]
cdef int byte
CUTS[0], CUTS[256] = -INFINITY, INFINITY
for byte in range(1, 256):
    CUTS[byte] = log(byte / (256.0 - byte))


cdef inline int spend(Py_ssize_t* spent, Py_ssize_t work, poll) except -1 nogil:
    return pace_polling(spent, work >> 1, <PyObject*>poll)


cdef class Sweeper:
    """Reads a lattice's arrays in place. Threads may share one. ``poll()`` raises to stop it."""

    cdef Grid g
    cdef object arrays, poll

    def __cinit__(self, lattice, poll):
        cdef const double[:, :, :] fields = (
            lattice.fields[:, :, None] if lattice.ising else lattice.fields
        )
        cdef const double[:, :] vertical = lattice.vertical, horizontal = lattice.horizontal
        cdef Grid* g = &self.g
        self.arrays, self.poll = (fields, vertical, horizontal), poll
        g.height, g.width = fields.shape[0], fields.shape[1]
        g.ising, g.periodic, g.zero = lattice.ising, lattice.periodic, &ZERO
        g.n_labels, g.gain = 2 if g.ising else fields.shape[2], 2 if g.ising else 1
        g.label_step = fields.strides[2] // 8
        require(min(g.height, g.width) >= (3 if g.periodic else 1), "the grid is too small")
        require(2 <= g.n_labels <= MAX_LABELS, "there must be from 2 to 256 labels")
        require(fields.strides[2] % 8 == 0, "strides must be whole numbers of elements")
        g.fields = plane_of(fields[:, :, 0], g.height, g.width)
        g.vertical = plane_of(vertical, g.height - (not g.periodic), g.width)
        g.horizontal = plane_of(horizontal, g.height, g.width - (not g.periodic))

    cdef uint8_t* image(self, uint8_t[:, ::1] labels) except NULL:
        require(
            labels.shape[0] == self.g.height and labels.shape[1] == self.g.width,
            "labels must have the grid's shape",
        )
        return &labels[0, 0]

    def gibbs(
        self, uint8_t[:, ::1] labels not None, generator, Py_ssize_t n_sweeps,
        Py_ssize_t start, Py_ssize_t stop,
    ):
        """Sweep the rows from ``start`` to ``stop``."""
        cdef uint8_t* x = self.image(labels)
        cdef bitgen_t* stream = stream_of(generator)
        cdef const Grid* g = &self.g
        cdef double terms[MAX_LABELS * BATCH]
        cdef Py_ssize_t _sweep, r, spent = 0
        require(0 <= start < stop <= g.height, "the rows must lie in the grid")
        poll = self.poll
        with nogil:
            memset(terms, 0, g.n_labels * BATCH * sizeof(double))
            for _sweep in range(n_sweeps):
                for r in range(start, stop):
                    if g.n_labels == 2:
                        binary_row(g, row_of(g, x, r), CUTS, stream)
                    else:
                        potts_row(g, row_of(g, x, r), terms, stream)
                    spend(&spent, (g.width + BATCH) * g.n_labels, poll)

    def coupled(
        self, uint8_t[:, ::1] lower not None, uint8_t[:, ::1] upper not None, generator,
        Py_ssize_t n_sweeps,
    ):
        """Sweep two images of two labels with the same random numbers."""
        cdef uint8_t* low = self.image(lower)
        cdef uint8_t* high = self.image(upper)
        cdef bitgen_t* stream = stream_of(generator)
        cdef const Grid* g = &self.g
        cdef Py_ssize_t _sweep, r, spent = 0
        require(g.n_labels == 2, "there must be two labels")
        poll = self.poll
        with nogil:
            for _sweep in range(n_sweeps):
                for r in range(g.height):
                    coupled_row(g, row_of(g, low, r), row_of(g, high, r), CUTS, stream)
                    spend(&spent, 2 * g.width, poll)

    def swendsen_wang(self, uint8_t[:, ::1] labels not None, generator, Py_ssize_t n_sweeps):
        """Redraw whole clusters. The labels must start with a probability above zero."""
        cdef uint8_t* x = self.image(labels)
        cdef bitgen_t* stream = stream_of(generator)
        cdef const Grid* g = &self.g
        cdef Py_ssize_t _sweep, r, i, n_clusters, size = g.height * g.width, spent = 0
        require(size <= INT32_MAX, "the grid has too many pixels")
        cdef int32_t[::1] parents = np.empty(size, np.int32)
        # Only the part that the clusters use is ever touched.
        cdef double[::1] sums = np.empty(size * (1 if g.n_labels == 2 else g.n_labels))
        cdef uint8_t[::1] drawn = np.empty(size, np.uint8)
        poll = self.poll
        with nogil:
            for _sweep in range(n_sweeps):
                for i in range(size):
                    parents[i] = <int32_t>i
                for r in range(g.height):
                    bond_row(g, row_of(g, x, r), x, &parents[0], stream)
                    spend(&spent, 2 * g.width + BATCH, poll)
                n_clusters = 0
                for r in range(g.height):
                    n_clusters = gather_row(g, r, &parents[0], &sums[0], n_clusters)
                    spend(&spent, g.width * g.n_labels, poll)
                i = 0
                while i < n_clusters:
                    r = min(4096, n_clusters - i)
                    draw_clusters(g, &sums[0], i, i + r, &drawn[0], stream)
                    spend(&spent, r * g.n_labels, poll)
                    i += r
                for i in range(size):
                    x[i] = drawn[parents[i]]


cdef Py_ssize_t gather_row(
    const Grid* g, Py_ssize_t r, int32_t* parents, double* sums, Py_ssize_t n_clusters
) noexcept nogil:
    """Replace each parent by its cluster's number, and add the pixel's field to that cluster's."""
    cdef Py_ssize_t c, k, pixel, cluster, depth = 1 if g.n_labels == 2 else g.n_labels
    cdef const double* field
    for c in range(g.width):
        pixel = r * g.width + c
        if parents[pixel] == pixel:
            cluster = n_clusters
            n_clusters += 1
            for k in range(depth):
                sums[cluster * depth + k] = 0
        else:
            cluster = parents[parents[pixel]]
        parents[pixel] = <int32_t>cluster
        field = g.fields.values + r * g.fields.down + c * g.fields.across
        if depth == 1:
            sums[cluster] += own_odds(g, field)
        else:
            for k in range(depth):
                sums[cluster * depth + k] += field[k * g.label_step]
    return n_clusters


cdef void draw_clusters(
    const Grid* g, const double* sums, Py_ssize_t start, Py_ssize_t stop, uint8_t* drawn,
    bitgen_t* stream,
) noexcept nogil:
    cdef double terms[MAX_LABELS * BATCH]
    cdef double labels[BATCH]
    cdef Py_ssize_t i, k, count
    if g.n_labels == 2:
        for i in range(start, stop):
            drawn[i] = draw_bit(sums[i], <uint8_t>(next_uint64(stream) >> 56), CUTS, stream)
        return
    while start < stop:
        count = min(<Py_ssize_t>BATCH, stop - start)
        for i in range(BATCH):
            for k in range(g.n_labels):
                terms[k * BATCH + i] = (
                    capped(sums[(start + i) * g.n_labels + k]) if i < count else 0
                )
        draw_labels(terms, g.n_labels, count, labels, stream)
        for i in range(count):
            drawn[start + i] = <uint8_t>labels[i]
        start += count


def tally(const uint8_t[::1] labels not None, uint32_t[:, ::1] counts not None):
    """Add one to each pixel's count of its label."""
    cdef Py_ssize_t i
    require(labels.shape[0] == counts.shape[0], "counts must have a row for each pixel")
    with nogil:
        for i in range(labels.shape[0]):
            if labels[i] < counts.shape[1]:
                counts[i, labels[i]] += 1
