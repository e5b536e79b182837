# What the passes over a chain share: its tables, the evidence, and arithmetic on rows of states.

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint32_t

from bayescore._native.families_diagonal cimport _diagonal_block
from bayescore._native.simd cimport (
    LANES, vec, vexp_ratio, vlargest, vload, vmax, vmin, vsplat, vstore, vsum, vwhere_less,
)

cdef extern from "chain.h" nogil:
    double vfirst(vec a)
    vec vsettled(vec a)
    void vspill(double* p, vec a)
    vec vswap(vec a, int k)
    void prefetch(const void* p, Py_ssize_t bytes)
    int lowest_bit(unsigned int bits)
    const uint32_t* SOURCES

cdef extern from *:
    # Smaller factors than these are dropped, so that no product is a slow subnormal number.
    """
    #define SUNK 1e-60
    #define LEAST_LOG_LIKELIHOOD (-330.0)
    #define LEAST_TRANSITION 1e-100
    #define LEAST_POSTERIOR 1e-150
    """
    const double SUNK, LEAST_LOG_LIKELIHOOD, LEAST_TRANSITION, LEAST_POSTERIOR

cdef extern from *:
    # Each pass is compiled again for each width up to HELD, where loops cost as much as work.
    # The constant reaches those loops only if everything on the way is inlined.
    """
    #ifdef __GNUC__
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #endif
    """

cdef enum:
    HELD = 4 * LANES  # the widest row that stays in registers. Its matrices are one band
    CHUNK = 256  # the most rows prepared at a time, so that steps wait on nothing but each other
    BAND = 16  # columns of a matrix that a product works on at a time

ctypedef unsigned char flag

# Rows are `width` long: whole vectors, padded with states that are impossible.
cdef struct Tables:
    Py_ssize_t states
    Py_ssize_t width
    const double* start
    const double* log_start
    const double* padding  # 1 for a padded state, whose prediction must not look sunk
    const double* forward  # [from, to], in bands
    const double* log_forward
    const double* backward  # [to, from], in bands
    const double* diagonals  # if a row is one vector: [k, j] is from j ^ k to j, for few shuffles
    const double* inward  # [to, from]
    const double* log_inward
    const double* log_outward  # [from, to]
    const double* log_stay  # the diagonal
    const Py_ssize_t* first_source  # the states that can reach j are
    const Py_ssize_t* sources  # sources[first_source[j]:first_source[j + 1]]

# Row t's log likelihoods are shifts[index[t]] + logs[index[t]], with the logs at most 0.
cdef struct Evidence:
    double* logs
    double* plain  # exp(logs), which Viterbi does without
    double* shifts
    const Py_ssize_t* index
    const char* upcoming  # what the next chunk's evidence is made from,
    Py_ssize_t row_bytes  # and the size of its rows

cdef struct Total:
    double value
    double lost


cdef inline Py_ssize_t _width(Py_ssize_t states) noexcept nogil:
    cdef Py_ssize_t step = max(LANES, 2)
    return (states + step - 1) // step * step


cdef inline void _add(Total* total, double term) noexcept nogil:
    # Kahan's sum: a sequence may have 1e8 terms.
    cdef double corrected = term - total.lost
    cdef double value = total.value + corrected
    total.lost = (value - total.value) - corrected if fabs(value) < INFINITY else 0.0
    total.value = value


cdef inline void _band(
    const double* x, const double* matrix, Py_ssize_t width, Py_ssize_t stride,
    Py_ssize_t vectors, bint best, double* out,
) noexcept nogil:
    # Even and odd rows have their own totals, which halves the chain of dependent operations.
    cdef vec even[4]
    cdef vec odd[4]
    cdef vec a, b
    cdef Py_ssize_t _, q
    for q in range(vectors):
        a, b = vload(matrix + q * LANES), vload(matrix + stride + q * LANES)
        even[q] = a + x[0] if best else a * x[0]
        odd[q] = b + x[1] if best else b * x[1]
    for _ in range(1, width // 2):
        x += 2
        matrix += 2 * stride
        for q in range(vectors):
            a, b = vload(matrix + q * LANES), vload(matrix + stride + q * LANES)
            even[q] = vmax(a + x[0], even[q]) if best else a * x[0] + even[q]
            odd[q] = vmax(b + x[1], odd[q]) if best else b * x[1] + odd[q]
    for q in range(vectors):
        vstore(out + q * LANES, vmax(even[q], odd[q]) if best else even[q] + odd[q])


cdef inline Py_ssize_t _banded(Py_ssize_t i, Py_ssize_t j, Py_ssize_t width) noexcept nogil:
    """Where entry [i, j] lies in a matrix that is stored one band after another."""
    cdef Py_ssize_t first = j - j % BAND
    return first * width + i * min(BAND, width - first) + j - first


cdef inline void _product(
    const double* x, const double* matrix, Py_ssize_t width, bint best, Py_ssize_t step,
    double* out,
) noexcept nogil:
    """out = x @ matrix, or if ``best``, out[j] = the largest x[i] + matrix[i, j]."""
    cdef Py_ssize_t bands = width // BAND, rest = width % BAND, j = 0, k, first
    # Odd steps go the other way, and so begin with the bands that are still in the first cache.
    for k in range(bands):
        first = (bands - 1 - k if step & 1 else k) * BAND
        for j in range(BAND // (4 * LANES)):
            _band(x, matrix + first * width + 4 * j * LANES, width, BAND, 4, best,
                  out + first + 4 * j * LANES)
    matrix, out, j = matrix + bands * BAND * width, out + bands * BAND, 0
    while j + 3 * LANES <= rest:
        _band(x, matrix + j, width, rest, 3, best, out + j)
        j += 3 * LANES
    if j + 2 * LANES <= rest:
        _band(x, matrix + j, width, rest, 2, best, out + j)
    elif j < rest:
        _band(x, matrix + j, width, rest, 1, best, out + j)


cdef inline double _largest(const double* row, Py_ssize_t width) noexcept nogil:
    cdef vec top = vload(row)
    cdef Py_ssize_t q
    for q in range(1, width // LANES):
        top = vmax(vload(row + q * LANES), top)
    return vlargest(top)


cdef inline double _mass(const double* row, Py_ssize_t width) noexcept nogil:
    cdef vec mass = vsplat(0.0)
    cdef Py_ssize_t q
    for q in range(width // LANES):
        mass = mass + vload(row + q * LANES)
    return vsum(mass)


cdef inline vec _least(const double* row, Py_ssize_t width) noexcept nogil:
    cdef vec least = vload(row)
    cdef Py_ssize_t q
    for q in range(1, width // LANES):
        least = vmin(vload(row + q * LANES), least)
    return least


cdef inline void _rescale(
    const Tables* c, double scale, double* filtered, double* predicted,
) noexcept nogil:
    """Multiply a row and its prediction, in which padded states must not look sunk."""
    cdef Py_ssize_t q
    for q in range(c.width // LANES):
        vstore(filtered + q * LANES, vload(filtered + q * LANES) * scale)
        vstore(predicted + q * LANES,
               vmax(vload(predicted + q * LANES) * scale, vload(c.padding + q * LANES)))


cdef inline vec _flushed(vec value) noexcept nogil:
    """A probability: zero if tiny, and not rounded past one."""
    return vwhere_less(value, vsplat(LEAST_POSTERIOR), vsplat(0.0), vmin(value, vsplat(1.0)))


cdef inline void _exponentiate(
    const double* row, double shift, Py_ssize_t width, double* out,
) noexcept nogil:
    # The divider is otherwise idle, and a ratio needs half of a polynomial's products.
    cdef Py_ssize_t q
    cdef vec x, above, below
    for q in range(width // LANES):
        x = vload(row + q * LANES) - shift
        vexp_ratio(x, &above, &below)
        vstore(out + q * LANES,
               vwhere_less(x, vsplat(LEAST_LOG_LIKELIHOOD), vsplat(0.0), above / below))


cdef inline void _copy(const double* row, Py_ssize_t count, double* out) noexcept nogil:
    # Rows are short, and a call to memcpy would cost more than the step.
    cdef Py_ssize_t q, j
    for q in range(count // LANES):
        vstore(out + q * LANES, vload(row + q * LANES))
    for q in range(LANES - 1):
        j = count - count % LANES + q
        if j < count:
            out[j] = row[j]


cdef inline void _level(
    const Tables* c, const double* rows, Py_ssize_t count, bint best, Evidence* out,
) noexcept nogil:
    """Take off each padded row's largest entry, which could swamp whatever is added."""
    cdef Py_ssize_t width = c.width, t, q
    cdef double* logs = out.logs
    cdef double* shifts = out.shifts
    cdef vec top
    for t in range(count):
        top = vsplat(-DBL_MAX)
        for q in range(width // LANES):
            top = vmax(vload(rows + t * width + q * LANES), top)
        top = vmax(vswap(top, 1), top)
        if LANES == 4:
            top = vmax(vswap(top, 2), top)
        shifts[t] = vfirst(top)
        for q in range(width // LANES):
            vstore(logs + t * width + q * LANES, vload(rows + t * width + q * LANES) - top)
    if not best:
        _exponentiate(logs, 0.0, count * width, out.plain)


cdef inline void _prepare(
    const Tables* c, const double* rows, Py_ssize_t count, bint best, Evidence* out,
) noexcept nogil:
    """The evidence of rows of log likelihoods."""
    cdef Py_ssize_t width = c.width, states = c.states, t
    if states < width:
        for t in range(count):
            vstore(out.logs + (t + 1) * width - LANES, vsplat(-INFINITY))
            _copy(rows + t * states, states, out.logs + t * width)
        rows = out.logs
    _level(c, rows, count, best, out)


cdef inline vec _padded(const Tables* c, vec logs) noexcept nogil:
    """The last vector of a row, with its padded states ruled out."""
    return vwhere_less(vsplat(0.0), vload(c.padding + c.width - LANES), vsplat(-INFINITY), logs)


cdef inline void _prepare_gaussians(
    const Tables* c, const double* x, Py_ssize_t count, Py_ssize_t columns,
    const double* parameters, bint best, Evidence* out,
) noexcept nogil:
    """The evidence of rows of values, under a diagonal Gaussian for each state."""
    cdef Py_ssize_t width = c.width, t
    cdef double* tail = out.logs + width - LANES
    _diagonal_block(x, count, columns, parameters, (c.states + LANES - 1) // LANES, width,
                    out.logs, NULL)
    if c.states < width:
        for t in range(count):
            vstore(tail + t * width, _padded(c, vload(tail + t * width)))
    _level(c, out.logs, count, best, out)
