# Arithmetic between a clique's table and a smaller one over some of its variables.
#
# The clique is cut into contiguous runs. The smaller table is gathered into one run, which then
# serves every run that differs only in variables that the smaller table lacks.

from libc.math cimport INFINITY, log

from bayescore._native.simd cimport (
    LANES, vec, vexp, vlargest, vload, vmax, vsplat, vstore, vwhere_less,
)

cdef enum:
    MAX_AXES = 64
    LONG_RUN = 1024
    CHUNK = 512

cdef enum Operation:
    ASSIGN, MULTIPLY, ADD

cdef struct Odometer:
    int n
    Py_ssize_t here, there  # offsets into the clique and into the smaller table
    Py_ssize_t size[MAX_AXES]
    Py_ssize_t count[MAX_AXES]
    Py_ssize_t step_here[MAX_AXES]
    Py_ssize_t step_there[MAX_AXES]


cdef inline void reset(Odometer* o) noexcept nogil:
    o.n = 0
    o.here = o.there = 0


cdef inline void add_axis(
    Odometer* o, Py_ssize_t size, Py_ssize_t here, Py_ssize_t there
) noexcept nogil:
    o.size[o.n], o.count[o.n], o.step_here[o.n], o.step_there[o.n] = size, 0, here, there
    o.n += 1


cdef inline bint advance(Odometer* o) noexcept nogil:
    """False after the last setting, when it is back at the first."""
    cdef int a
    for a in range(o.n):
        o.count[a] += 1
        o.here += o.step_here[a]
        o.there += o.step_there[a]
        if o.count[a] < o.size[a]:
            return True
        o.count[a] = 0
        o.here -= o.size[a] * o.step_here[a]
        o.there -= o.size[a] * o.step_there[a]
    return False


cdef inline void combine(Operation how, double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    if how == ASSIGN:
        for i in range(n):
            x[i] = y[i]
    elif how == MULTIPLY:
        for i in range(n):
            x[i] *= y[i]
    else:
        for i in range(n):
            x[i] += y[i]


cdef inline void sum_rows(
    const double* x, Py_ssize_t k, Py_ssize_t width, Py_ssize_t n, double* out
) noexcept nogil:
    """Of the first n columns of a k by width matrix."""
    cdef Py_ssize_t row
    combine(ASSIGN, out, x, n)
    for row in range(1, k):
        combine(ADD, out, x + row * width, n)


cdef inline void max_rows(
    const double* x, Py_ssize_t k, Py_ssize_t width, Py_ssize_t n, double* out
) noexcept nogil:
    cdef Py_ssize_t _row, i
    combine(ASSIGN, out, x, n)
    for _row in range(1, k):
        x += width
        for i in range(n):
            out[i] = x[i] if x[i] > out[i] else out[i]


cdef inline void exp_rows(
    double* x, Py_ssize_t k, Py_ssize_t width, Py_ssize_t n, double* shift
) noexcept nogil:
    """Turn logs into numbers whose largest in each column is 1. That log goes to `shift`."""
    cdef Py_ssize_t _row, i, whole = n - n % LANES
    cdef double rest[LANES]
    max_rows(x, k, width, n, shift)
    for i in range(n):
        shift[i] = shift[i] if shift[i] > -INFINITY else 0
    for i in range(LANES):
        rest[i] = 0
    for _row in range(k):
        for i in range(whole // LANES):
            vstore(x + i * LANES, vexp(vload(x + i * LANES) - vload(shift + i * LANES), -708))
        if whole < n:
            for i in range(whole, n):
                rest[i - whole] = x[i] - shift[i]
            vstore(rest, vexp(vload(rest), -708))
            combine(ASSIGN, x + whole, rest, n - whole)
            for i in range(LANES):
                rest[i] = 0
        x += width


cdef inline void add_logs(double* out, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += log(x[i]) if x[i] > 0 else -INFINITY


cdef inline void widen(const double* x, Py_ssize_t n, double* low, double* high) noexcept nogil:
    """Stretch (low, high) to hold the largest value, and the least that is positive."""
    cdef Py_ssize_t i, whole = n - n % LANES
    cdef vec value, zero = vsplat(0), top = vsplat(high[0]), bottom = vsplat(-low[0])
    if whole:
        for i in range(whole // LANES):
            value = vload(x + i * LANES)
            top = vmax(top, value)
            bottom = vmax(bottom, vwhere_less(zero, value, zero - value, vsplat(-INFINITY)))
        low[0], high[0] = -vlargest(bottom), vlargest(top)
    for i in range(whole, n):
        high[0] = max(high[0], x[i])
        low[0] = min(low[0], x[i] if x[i] > 0 else INFINITY)
