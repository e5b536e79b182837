# The machine's operations, and those of them that work one element at a time.

from libc.math cimport (
    INFINITY, M_PI, M_SQRT1_2, NAN, erfc, exp, fabs, floor, lgamma, log, log1p, pow, sqrt,
)
from libc.string cimport memmove

from bayescore._native.logistic cimport logistic_of, softplus_of
from bayescore._native.normal_tail cimport mills_ratio
from bayescore._native.simd cimport (
    ALL_LANES, LANES, vec, vexp, vless, vload, vlog, vmax, vsplat, vstore,
)

cdef enum Op:
    # An operand of one element stands for as many as are needed.
    ADD, SUBTRACT, MULTIPLY, DIVIDE, WEIGH, POWER, LESS, EQUAL, MAXIMUM, WHERE
    COPY, SQRT, LOG1P, PROBIT, LOG_PROBIT, LOG_GAMMA, DIGAMMA, FLOOR
    EXP, LOG, SOFTPLUS, LOGISTIC
    NORMAL, UNIFORM, GAMMA, POISSON, BINOMIAL, POLYA_GAMMA, POSITIVE_NORMAL, ASSIGN
    # The rest have shapes of their own.
    CATEGORICAL, TAKE, SCATTER, ROW_SUM, APPLY, OUTER, CHOLESKY, INVERT
    FACTOR, FORWARD, BACKWARD, LOAD, STORE, SLICE, ENUMERATE, CALL

cdef struct Array:
    double* p
    Py_ssize_t n

cdef struct Instruction:
    Op op
    Array out, a, b, c, d
    Py_ssize_t m, k
    double* work
    const int* places  # a constant index as whole numbers, or NULL. Only a scatter's may have -1.
    const Py_ssize_t* starts  # of a sparse triangle's rows
    const Py_ssize_t* columns


cdef inline double at(Array x, Py_ssize_t i) noexcept nogil:
    return x.p[i if x.n > 1 else 0]


cdef inline double _pair(Op op, double x, double y) noexcept nogil:
    if op == ADD:
        return x + y
    if op == SUBTRACT:
        return x - y
    if op == MULTIPLY:
        return x * y
    if op == DIVIDE:
        return x / y
    if op == WEIGH:
        y *= x
        return y if x != 0 else 0.0
    if op == MAXIMUM:
        return y if x < y else x
    if op == POWER:
        return pow(x, y)
    return 1.0 if (x < y if op == LESS else x == y) else 0.0


cdef inline void pairs(Op op, const Instruction* s) noexcept nogil:
    """The caller names ``op`` as a constant, so that each loop is compiled to vectors."""
    cdef Py_ssize_t i, n = s.out.n
    cdef double* out = s.out.p
    cdef const double* a = s.a.p
    cdef const double* b = s.b.p
    cdef double x = a[0], y = b[0]
    if s.a.n == n == s.b.n:
        for i in range(n):
            out[i] = _pair(op, a[i], b[i])
    elif s.a.n == n:
        for i in range(n):
            out[i] = _pair(op, a[i], y)
    else:
        for i in range(n):
            out[i] = _pair(op, x, at(s.b, i))


cdef inline void copy(const Instruction* s) noexcept nogil:
    cdef Py_ssize_t i
    cdef double value = s.a.p[0]
    if s.a.n > 1:
        memmove(s.out.p, s.a.p, s.out.n * sizeof(double))
    else:
        for i in range(s.out.n):
            s.out.p[i] = value


cdef inline double _log_probit(double x) noexcept nogil:
    if x > 0:
        return log1p(-erfc(x * M_SQRT1_2) / 2)
    if x > -30:
        return log(erfc(-x * M_SQRT1_2) / 2)
    return log(mills_ratio(x) / sqrt(2 * M_PI)) - x * x / 2


cdef inline double _digamma(double x) noexcept nogil:
    cdef double total = 0.0, r
    if not x > 0:
        return NAN
    while x < 16:
        total, x = total - 1 / x, x + 1
    r = 1 / (x * x)
    r *= 1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r * (1.0 / 240 - r / 132)))
    return total + log(x) - 0.5 / x - r


cdef inline double single(Op op, double x) noexcept nogil:
    if op == SQRT:
        return sqrt(x)
    if op == EXP:
        return exp(x)
    if op == LOG:
        return log(x)
    if op == LOG1P:
        return log1p(x)
    if op == SOFTPLUS:
        return (x if x > 0 else 0.0) + log1p(exp(-fabs(x)))
    if op == LOGISTIC:
        return (exp(x) if x < 0 else 1.0) / (1 + exp(-fabs(x)))
    if op == PROBIT:
        return erfc(-x * M_SQRT1_2) / 2
    if op == LOG_PROBIT:
        return _log_probit(x)
    if op == LOG_GAMMA:
        return lgamma(x) if x > 0 else INFINITY if x <= 0 else NAN
    if op == DIGAMMA:
        return _digamma(x)
    return floor(x)


cdef inline void curves(Op op, const double* x, double* out, Py_ssize_t n) noexcept nogil:
    """EXP, LOG, SOFTPLUS or LOGISTIC. The C library takes what the vector forms cannot."""
    cdef vec value
    cdef vec low = vsplat(1e-300 if op == LOG else -700), high = vsplat(1e300 if op == LOG else 700)
    cdef Py_ssize_t i = 0, j
    while i < n:
        value = vload(x + i) if i + LANES <= n else low
        if vless(low, value) & vless(value, high) != ALL_LANES:
            for j in range(i, min(i + LANES, n)):
                out[j] = single(op, x[j])
        elif op == EXP:
            vstore(out + i, vexp(value, -708.0))
        elif op == LOG:
            vstore(out + i, vlog(value))
        elif op == SOFTPLUS:
            vstore(out + i, softplus_of(value))
        else:
            vstore(out + i, logistic_of(value))
        i += LANES


cdef inline void normalize(double* logs, Py_ssize_t rows, Py_ssize_t n_values) noexcept nogil:
    """Turn each column of logs into probabilities, or NaN if it has no finite top. NaN gives 0.

    ``rows`` is a multiple of LANES.
    """
    cdef vec top, total, weight
    cdef Py_ssize_t _, value
    for _ in range(rows // LANES):
        top, total = vsplat(-INFINITY), vsplat(0.0)
        for value in range(n_values):
            top = vmax(vload(logs + value * rows), top)
        for value in range(n_values):
            weight = vexp(vmax(vload(logs + value * rows) - top, vsplat(-800.0)), -700.0)
            vstore(logs + value * rows, weight)
            total = total + weight
        total = vsplat(1.0) / total
        for value in range(n_values):
            vstore(logs + value * rows, vload(logs + value * rows) * total)
        logs += LANES
