# The machine's indexing and linear algebra. An index out of range reads NaN and writes nothing.

from libc.math cimport INFINITY, NAN, sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dgemm, dgemv

from bayescore._native.machine_maps cimport Instruction, at
from bayescore._native.simd cimport LANES, vec, vload, vsplat, vsum

cdef enum:
    BATCH = 128  # rows that are weighted at a time for BLAS


cdef inline Py_ssize_t place(double index, Py_ssize_t count) noexcept nogil:
    return <Py_ssize_t>index if 0 <= index < count else -1


cdef inline double total(const double* x, Py_ssize_t n) noexcept nogil:
    cdef vec first = vsplat(0.0), second = first
    cdef Py_ssize_t i = 0
    cdef double rest = 0.0
    while i + 2 * LANES <= n:
        first, second, i = first + vload(x + i), second + vload(x + i + LANES), i + 2 * LANES
    for i in range(i, n):
        rest += x[i]
    return vsum(first + second) + rest


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef vec sums = vsplat(0.0)
    cdef Py_ssize_t i = 0
    cdef double rest = 0.0
    while i + LANES <= n:
        sums, i = vload(x + i) * vload(y + i) + sums, i + LANES
    for i in range(i, n):
        rest += x[i] * y[i]
    return vsum(sums) + rest


cdef inline void take(const Instruction* s) noexcept nogil:
    """out[i] = a[b[i]]."""
    cdef Py_ssize_t i, j
    for i in range(s.out.n):
        j = place(s.b.p[i], s.a.n)
        s.out.p[i] = s.a.p[j] if j >= 0 else NAN


cdef inline void scatter(const Instruction* s) noexcept nogil:
    """out[b[i]] += a[i]. Four far-apart streams run at once, as sorted indices wait in turn."""
    cdef Py_ssize_t i, j, q, quarter = s.b.n // 4
    memset(s.out.p, 0, s.out.n * sizeof(double))
    for i in range(quarter):
        for q in range(4):
            j = place(s.b.p[i + q * quarter], s.out.n)
            if j >= 0:
                s.out.p[j] += at(s.a, i + q * quarter)
    for i in range(4 * quarter, s.b.n):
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


cdef inline void outer(const Instruction* s) noexcept nogil:
    """out[d[i]] += a[i] outer(b[i], c[i]), for a stack of m × k matrices."""
    cdef int m = s.m, k = s.k, batch
    cdef Py_ssize_t rows = s.b.n // m, count = s.out.n // (s.m * s.k), which, first = 0, i, j, q
    cdef double one = 1.0, weight
    cdef double* matrix
    memset(s.out.p, 0, s.out.n * sizeof(double))
    while s.d.n == 1 and s.d.p[0] == 0 and rows - first >= 16:
        batch = min(BATCH, rows - first)
        for i in range(batch):
            weight = at(s.a, first + i)
            for j in range(m):
                s.work[i * m + j] = weight * s.b.p[(first + i) * m + j]
        # out' += c' work
        dgemm("N", "T", &k, &m, &batch, &one, s.c.p + first * k, &k, s.work, &m, &one, s.out.p, &k)
        first += batch
    for i in range(first, rows):
        which = place(at(s.d, i), count)
        for j in range(m if which >= 0 else 0):
            matrix, weight = s.out.p + (which * m + j) * k, at(s.a, i) * s.b.p[i * m + j]
            for q in range(k):
                matrix[q] += weight * s.c.p[i * k + q]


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
