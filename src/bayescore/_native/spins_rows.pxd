# A grid's description, one row of it at a time, and the random bytes that its samplers use.

from libc.stdint cimport uint8_t, uint64_t

from bayescore._native.lattice cimport Plane
from bayescore._native.sampling cimport bitgen_t

cdef extern from * nogil:
    """
    #define next_word(stream) ((stream)->next_uint64((stream)->state))
    """
    uint64_t next_uint64 "next_word"(bitgen_t* stream)

cdef struct Grid:
    Py_ssize_t height, width, n_labels, label_step
    bint ising, periodic
    double gain  # what an edge gains by agreeing, for each unit of its coupling
    Plane fields, vertical, horizontal
    const double* zero

cdef struct Line:
    const double* values
    Py_ssize_t step

# Beyond a free boundary lies the row itself, with couplings of zero.
cdef struct Row:
    uint8_t* here
    uint8_t* above
    uint8_t* below
    Line fields, up, down, along

# Left, right, above and below.
cdef struct Neighbours:
    uint8_t labels[4]
    double couplings[4]


cdef inline Line line_of(const Plane* plane, Py_ssize_t r) noexcept nogil:
    cdef Line line
    line.values, line.step = plane.values + r * plane.down, plane.across
    return line


cdef inline double at(Line line, Py_ssize_t c) noexcept nogil:
    return line.values[c * line.step]


cdef inline Row row_of(const Grid* g, uint8_t* labels, Py_ssize_t r) noexcept nogil:
    cdef Row row
    cdef Py_ssize_t before = r - 1 if r else g.height - 1
    cdef Py_ssize_t after = r + 1 if r + 1 < g.height else 0
    row.here = row.above = row.below = labels + r * g.width
    row.fields, row.along = line_of(&g.fields, r), line_of(&g.horizontal, r)
    row.up.values, row.up.step = g.zero, 0
    row.down = row.up
    if r or g.periodic:
        row.above, row.up = labels + before * g.width, line_of(&g.vertical, before)
    if after or g.periodic:
        row.below, row.down = labels + after * g.width, line_of(&g.vertical, r)
    return row


cdef inline void look_around(
    const Grid* g, const Row* row, Py_ssize_t c, Neighbours* out
) noexcept nogil:
    cdef Py_ssize_t left = c - 1 if c else g.width - 1, right = c + 1 if c + 1 < g.width else 0
    out.labels[0], out.labels[1] = row.here[left], row.here[right]
    out.labels[2], out.labels[3] = row.above[c], row.below[c]
    out.couplings[0] = at(row.along, left) if c or g.periodic else 0.0
    out.couplings[1] = at(row.along, c) if right or g.periodic else 0.0
    out.couplings[2], out.couplings[3] = at(row.up, c), at(row.down, c)


cdef inline double own_odds(const Grid* g, const double* field) noexcept nogil:
    """The log odds of label 1 against label 0, from a pixel's field."""
    return 2 * field[0] if g.ising else field[g.label_step] - field[0]


cdef inline double pull(const Neighbours* near) noexcept nogil:
    """The sum of couplings times spins. Rounding cannot break its monotony in the spins."""
    cdef double total = 0
    cdef int i
    for i in range(4):
        total += near.couplings[i] * (2 * near.labels[i] - 1)
    return total


cdef inline double log_odds(const Grid* g, const Row* row, Py_ssize_t c) noexcept nogil:
    cdef Neighbours near
    look_around(g, row, c, &near)
    return own_odds(g, row.fields.values + c * row.fields.step) + g.gain * pull(&near)


cdef inline void fill_bytes(bitgen_t* stream, uint8_t* out, Py_ssize_t count) noexcept nogil:
    """Writes up to the next multiple of eight."""
    cdef Py_ssize_t i, j
    cdef uint64_t word
    for i in range(0, count, 8):
        word = next_uint64(stream)
        for j in range(8):
            out[i + j] = <uint8_t>(word >> (8 * j))
