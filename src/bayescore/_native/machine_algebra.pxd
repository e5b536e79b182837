# The machine's indexing and linear algebra. An index out of range reads NaN and writes nothing.

from libc.math cimport INFINITY, NAN, sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dgemm, dgemv

from bayescore._native.machine_maps cimport Instruction, at
from bayescore._native.simd cimport (
    ALL_LANES, LANES, vec, vgather, vless, vload, vsplat, vstore, vsum, vwhere_less,
)
from bayescore._native.sums cimport dot

cdef enum:
    BATCH = 128  # rows that are weighted at a time for BLAS
    FEW = LANES + 1  # places, which are quicker to sum one at a time than all at once


cdef inline Py_ssize_t place(double index, Py_ssize_t count) noexcept nogil:
    return <Py_ssize_t>index if 0 <= index < count else -1


cdef inline void take(const Instruction* s) noexcept nogil:
    """out[i] = a[b[i]]."""
    cdef double* out = s.out.p
    cdef const double* table = s.a.p
    cdef const double* indices = s.b.p
    cdef const int* places = s.places
    cdef vec zero = vsplat(0.0), count = vsplat(s.a.n), index
    cdef Py_ssize_t n = s.out.n, i = 0, j
    while places and i + 4 <= n:
        for j in range(4):
            out[i + j] = table[places[i + j]]
        i += 4
    while i + LANES <= n:
        index = vload(indices + i)
        if vless(index, count) & ~vless(index, zero) != ALL_LANES:
            break
        vstore(out + i, vgather(table, index))
        i += LANES
    for i in range(i, n):
        j = place(indices[i], s.a.n)
        out[i] = table[j] if j >= 0 else NAN


cdef inline Py_ssize_t _scatter_few(const Instruction* s) noexcept nogil:
    """Sum whole vectors for each of a few places in turn. Return how many elements that is."""
    cdef vec sums[4]
    cdef vec zero = vsplat(0.0), shared = vsplat(s.a.p[0]), index, value
    cdef Py_ssize_t count = s.b.n // (4 * LANES), i, j, q
    for j in range(s.out.n):
        for q in range(4):
            sums[q] = zero
        for i in range(count):
            for q in range(4):
                index = vload(s.b.p + (4 * i + q) * LANES)
                value = vload(s.a.p + (4 * i + q) * LANES) if s.a.n > 1 else shared
                value = vwhere_less(index, vsplat(j + 1), value, zero)
                sums[q] = sums[q] + vwhere_less(index, vsplat(j), zero, value)
        s.out.p[j] = vsum((sums[0] + sums[1]) + (sums[2] + sums[3]))
    return count * 4 * LANES


cdef inline Py_ssize_t _scatter_many(const Instruction* s, const int* places) noexcept nogil:
    """Four far-apart streams run at once, as sorted indices wait in turn."""
    cdef double* out = s.out.p
    cdef const double* values = s.a.p
    cdef Py_ssize_t quarter = s.b.n // 4, step = s.a.n > 1, i, j, q
    for i in range(quarter):
        for q in range(4):
            j = places[i + q * quarter] if places else place(s.b.p[i + q * quarter], s.out.n)
            if j >= 0:
                out[j] += values[(i + q * quarter) * step]
    return 4 * quarter


cdef inline void scatter(const Instruction* s) noexcept nogil:
    """out[b[i]] += a[i]."""
    cdef Py_ssize_t first, i, j
    memset(s.out.p, 0, s.out.n * sizeof(double))
    if s.out.n <= FEW:
        first = _scatter_few(s)
    else:
        first = _scatter_many(s, s.places) if s.places else _scatter_many(s, NULL)
    for i in range(first, s.b.n):
        j = place(s.b.p[i], s.out.n)
        if j >= 0:
            s.out.p[j] += at(s.a, i)


cdef inline void apply(const Instruction* s) noexcept nogil:
    """out[i] = a[b[i]] @ c[i], for a stack a of m × k matrices."""
    cdef int m = s.m, k = s.k, rows = s.out.n // s.m, step = 1
    cdef Py_ssize_t count = s.a.n // (s.m * s.k), which = place(s.b.p[0], count), i, j
    cdef double one = 1.0, zero = 0.0
    cdef double* matrix = s.a.p + which * s.m * s.k
    if s.b.n == 1 and which >= 0 and s.out.n * s.k > 256 and m == 1:
        dgemv("T", &k, &rows, &one, s.c.p, &k, matrix, &step, &zero, s.out.p, &step)
    elif s.b.n == 1 and which >= 0 and s.out.n * s.k > 256:
        # out' = matrix c'
        dgemm("T", "N", &m, &rows, &k, &one, matrix, &k, s.c.p, &k, &zero, s.out.p, &m)
    else:
        for i in range(rows):
            which = place(at(s.b, i), count)
            for j in range(m):
                s.out.p[i * m + j] = (
                    dot(s.a.p + (which * m + j) * k, s.c.p + i * k, k) if which >= 0 else NAN
                )


cdef inline void _outer(const Instruction* s, int m, int k) noexcept nogil:
    cdef int batch
    cdef Py_ssize_t rows = s.b.n // m, count = s.out.n // (s.m * s.k), which, first = 0, i, j, q
    cdef double weight
    cdef double* matrix
    memset(s.out.p, 0, s.out.n * sizeof(double))
    while s.d.n == 1 and s.d.p[0] == 0 and rows - first >= 16:
        batch = min(BATCH, rows - first)
        for i in range(batch):
            weight = at(s.a, first + i)
            for j in range(m):
                s.work[i * m + j] = weight * s.b.p[(first + i) * m + j]
        _add_product(s, first, batch)
        first += batch
    for i in range(first, rows):
        which, weight = place(at(s.d, i), count), at(s.a, i)
        for j in range(m if which >= 0 else 0):
            matrix = s.out.p + (which * m + j) * k
            for q in range(k):
                matrix[q] += weight * s.b.p[i * m + j] * s.c.p[i * k + q]


cdef inline void _add_product(const Instruction* s, Py_ssize_t first, int rows) noexcept nogil:
    cdef int m = s.m, k = s.k
    cdef double one = 1.0
    # out' += c' work
    dgemm("N", "T", &k, &m, &rows, &one, s.c.p + first * k, &k, s.work, &m, &one, s.out.p, &k)


cdef inline void _narrow_outer(const Instruction* s, int m) noexcept nogil:
    if s.k == 1:
        _outer(s, m, 1)
    else:
        _outer(s, m, s.k)


cdef inline void outer(const Instruction* s) noexcept nogil:
    """out[d[i]] += a[i] outer(b[i], c[i]), for a stack of m × k matrices."""
    # A loop over a few columns is mostly overhead, unless the compiler knows their number.
    if s.m == 2:
        _narrow_outer(s, 2)
    elif s.m == 3:
        _narrow_outer(s, 3)
    elif s.m == 4:
        _narrow_outer(s, 4)
    else:
        _outer(s, s.m, s.k)


cdef inline void cholesky(const double* a, double* out, Py_ssize_t k) noexcept nogil:
    """The lower factor, with NaN in it unless a is positive definite."""
    cdef Py_ssize_t i, j
    cdef double rest
    memset(out, 0, k * k * sizeof(double))
    for i in range(k):
        for j in range(i):
            out[i * k + j] = (a[i * k + j] - dot(out + i * k, out + j * k, j)) / out[j * k + j]
        rest = a[i * k + i] - dot(out + i * k, out + i * k, i)
        out[i * k + i] = sqrt(rest) if rest > 0 else NAN


cdef inline void invert(const double* a, double* out, Py_ssize_t k) noexcept nogil:
    """The inverse of a lower triangle."""
    cdef Py_ssize_t i, j, q
    memset(out, 0, k * k * sizeof(double))
    for i in range(k):
        out[i * k + i] = 1.0
        for j in range(i):
            for q in range(j + 1):
                out[i * k + q] -= a[i * k + j] * out[j * k + q]
        for q in range(i + 1):
            out[i * k + q] /= a[i * k + i]


# A sparse lower triangle is held by rows, with sorted columns that end at the diagonal.

cdef inline double _row_dot(
    const Instruction* s, const double* values, Py_ssize_t row, const double* x,
) noexcept nogil:
    """The product of x with a row, less its diagonal."""
    cdef Py_ssize_t first = s.starts[row], last = s.starts[row + 1] - 1, q
    cdef double result = 0.0
    if last - first > 8 and s.columns[first] == row - (last - first):
        return dot(values + first, x + s.columns[first], last - first)
    for q in range(first, last):
        result += values[q] * x[s.columns[q]]
    return result


cdef inline void factor(const Instruction* s) noexcept nogil:
    """The Cholesky factor of a, whose pattern has room for it. The work is zero before and
    after. A pivot that is mostly rounding becomes infinite, which takes its row out of the system.
    """
    cdef double* out = s.out.p
    cdef Py_ssize_t i, j, q, last
    cdef double rest
    for i in range(s.m):
        last = s.starts[i + 1] - 1
        rest = s.a.p[last]
        for q in range(s.starts[i], last):
            j = s.columns[q]
            out[q] = (s.a.p[q] - _row_dot(s, out, j, s.work)) / out[s.starts[j + 1] - 1]
            s.work[j], rest = out[q], rest - out[q] * out[q]
        out[last] = sqrt(rest) if rest > 1e-12 * s.a.p[last] else INFINITY
        if not (0 < s.a.p[last] < INFINITY and rest == rest):
            out[last] = NAN
        for q in range(s.starts[i], last):
            s.work[s.columns[q]] = 0.0


cdef inline void forward(const Instruction* s) noexcept nogil:
    """Solve a @ out = d."""
    cdef Py_ssize_t i
    for i in range(s.m):
        s.out.p[i] = (s.d.p[i] - _row_dot(s, s.a.p, i, s.out.p)) / s.a.p[s.starts[i + 1] - 1]


cdef inline void backward(const Instruction* s) noexcept nogil:
    """Solve a.T @ out = d."""
    cdef Py_ssize_t i, q
    memcpy(s.out.p, s.d.p, s.m * sizeof(double))
    for i in range(s.m - 1, -1, -1):
        s.out.p[i] /= s.a.p[s.starts[i + 1] - 1]
        for q in range(s.starts[i], s.starts[i + 1] - 1):
            s.out.p[s.columns[q]] -= s.a.p[q] * s.out.p[i]
