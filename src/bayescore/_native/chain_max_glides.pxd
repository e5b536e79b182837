# Viterbi's ordinary steps, for rows that stay in registers. Such a *glide* computes diagonal
# Gaussians as it goes, and stops at anything unusual, where the general step takes over.
#
# Steps of one vector mostly wait on each other, so a long stretch of them is cut into parts, which
# take a step each in turn. A part begins a margin early, from a guess. It is kept only if its
# scores at the cut prove to be those of the part before, but for a constant.

from libc.math cimport INFINITY
from libc.string cimport memchr

from bayescore._native.chain_rows cimport (
    HELD, Evidence, Tables, Total, _add, _band, _copy, _largest, _padded, flag, prefetch, vspill,
)
from bayescore._native.simd cimport LANES, vec, vlane, vlargest, vless, vload, vmax, vsplat, vstore

cdef enum:
    LOWEST_SCORE = -256  # scores are lifted back to zero, where floats tell close paths apart
    STRETCH = 16384  # the most rows that are cut
    PARTS = 4
    MARGIN = 128  # the rows before a cut in which its far side forgets where it began

# What a glide reads: the values and the parameters of diagonal Gaussians, or prepared evidence.
cdef struct Glide:
    const double* x
    Py_ssize_t columns
    const double* gaussians
    Evidence e


cdef inline vec _lane_step(
    vec score, const double* matrix, bint busy, flag* pointers,
) noexcept nogil:
    """Bits j and 4 + j of ``pointers`` become the low and high bits of state j's best source.

    If other steps keep the processor ``busy``, lanes come through memory: later, but for less work.
    """
    cdef double spilled[LANES]
    cdef vec lanes[4]
    cdef int i
    if busy:
        vspill(spilled, score)
    for i in range(LANES):
        lanes[i] = vsplat(spilled[i]) if busy else vlane(score, i)
    cdef vec a = vload(matrix) + lanes[0], b = vload(matrix + LANES) + lanes[1]
    cdef vec top = vmax(a, b)
    cdef int low = vless(a, b), high = 0
    if LANES == 4:
        a = vload(matrix + 2 * LANES) + lanes[2]
        b = vload(matrix + 3 * LANES) + lanes[3]
        high = vless(top, vmax(a, b))
        low = (low & ~high) | (vless(a, b) & high)
        top = vmax(vmax(a, b), top)
    pointers[0] = low | high << 4
    return top


cdef inline Py_ssize_t _lane_steps(
    const Tables* c, Glide g, bint gaussian, Py_ssize_t t, Py_ssize_t stop, int n, Py_ssize_t apart,
    vec* ahead, double* gained,  # in and out: the scores before the row, and what was taken off
    flag* pointers,
) noexcept nogil:
    """Rows from t on, in ``n`` parts that lie ``apart``. Return where the first stopped."""
    cdef const double* matrix = c.log_forward
    cdef const double* p = g.gaussians
    cdef vec constants = vsplat(0.0), z
    cdef vec score[PARTS]
    cdef const double* rows[PARTS]
    cdef double peak = 0.0, lift
    cdef Py_ssize_t first = t, columns = g.columns, d
    cdef int k
    cdef bint stuck = False
    if gaussian:
        constants = _padded(c, vload(p + 3 * columns * LANES))
        peak = vlargest(constants)
        constants = constants - peak
    while t < stop:
        for k in range(n):
            if gaussian:
                rows[k] = g.x + (t + k * apart) * columns
                prefetch(rows[k], 1024)
                score[k] = constants
            else:
                score[k] = vload(g.e.logs + g.e.index[t + k * apart] * LANES)
        for d in range(columns if gaussian else 0):
            for k in range(n):
                z = rows[k][d] - vload(p + d * LANES)
                z = z * vload(p + (columns + d) * LANES)
                score[k] = score[k] - z * z
        for k in range(n):
            z, score[k] = score[k], score[k] + ahead[k]
            if not vless(vsplat(LOWEST_SCORE), score[k]):
                lift = vlargest(score[k])
                if lift > 2 * LOWEST_SCORE:
                    ahead[k], gained[k] = ahead[k] - lift, gained[k] + lift
                    score[k] = z + ahead[k]
                else:
                    stuck = True
        if stuck:
            break
        for k in range(n):
            ahead[k] = _lane_step(score[k], matrix, n > 1, pointers + t + k * apart)
            if gaussian and n > 1:
                vspill(<double*>(ahead + k), ahead[k])  # the evidence needs the registers
            if not gaussian:
                gained[k] += g.e.shifts[g.e.index[t + k * apart]]
        t += 1
    for k in range(n):
        gained[k] += peak * (t - first)
    return t


cdef inline bint _alike(vec a, vec b) noexcept nogil:
    """Whether scores differ by a constant, but for rounding."""
    if min(vlargest(a), vlargest(b)) == -INFINITY:
        return False
    a, b = a - vlargest(a), b - vlargest(b)
    return not (vless(a + 1e-11, b) | vless(b + 1e-11, a))


cdef inline Py_ssize_t _lane_glide(
    const Tables* c, Glide g, bint gaussian, const flag* last, Py_ssize_t t, Py_ssize_t count,
    double* prior, flag* pointers, Total* total,
) noexcept nogil:
    cdef const flag* found
    cdef Py_ssize_t stop = t, apart, cut, k
    cdef vec ahead[PARTS]
    cdef vec guess[PARTS]
    cdef double gained[PARTS]
    for k in range(PARTS):
        ahead[k] = guess[k] = vload(prior)
    while t == stop < count and not last[t]:
        stop = min(t + STRETCH, count)
        found = <const flag*>memchr(last + t, 1, stop - t)
        stop, gained[0] = found - last if found else stop, 0.0
        if stop - t >= (PARTS + 2) * MARGIN:
            apart = (stop - t - MARGIN) // PARTS
            cut = t + apart + MARGIN
            for k in range(1, PARTS):
                ahead[k], gained[k] = _padded(c, vsplat(0.0)), 0.0
            t = _lane_steps(c, g, gaussian, t, t + MARGIN, PARTS, apart, ahead, gained, pointers)
            if t + apart == cut:
                for k in range(1, PARTS):
                    guess[k], gained[k] = ahead[k], 0.0
                t = _lane_steps(c, g, gaussian, t, cut, PARTS, apart, ahead, gained, pointers)
            for k in range(1, PARTS):
                if t == cut + (k - 1) * apart and _alike(ahead[0], guess[k]):
                    gained[0] += gained[k] + (vlargest(ahead[0]) - vlargest(guess[k]))
                    t, ahead[0] = t + apart, ahead[k]
        t = _lane_steps(c, g, gaussian, t, stop, 1, 0, ahead, gained, pointers)
        _add(total, gained[0])
    vstore(prior, ahead[0])
    return t


cdef inline Py_ssize_t _wide_glide(
    const Tables* c, Glide g, bint gaussian, const flag* last, Py_ssize_t t, Py_ssize_t count,
    double* prior, double* scores, Total* total,
) noexcept nogil:
    cdef Py_ssize_t width = c.width, vectors = width // LANES, first = t, columns = g.columns, q, d
    cdef Py_ssize_t apart = (3 * columns + 1) * LANES
    cdef double ahead[HELD]
    cdef double constants[HELD]
    cdef vec score[4]
    cdef vec z, top
    cdef double peak = 0.0, gained = 0.0, lift
    if gaussian:
        for q in range(vectors):
            z = vload(g.gaussians + (q + 1) * apart - LANES)
            vstore(constants + q * LANES, _padded(c, z) if q == vectors - 1 else z)
        peak = _largest(constants, width)
        for q in range(vectors):
            vstore(constants + q * LANES, vload(constants + q * LANES) - peak)
    _copy(prior, width, ahead)
    while t < count and not last[t]:
        if gaussian:
            prefetch(g.x + t * columns, 1024)
        for q in range(vectors):
            score[q] = vload((&constants[0] if gaussian else g.e.logs + g.e.index[t] * width)
                             + q * LANES)
        for d in range(columns if gaussian else 0):
            for q in range(vectors):
                z = g.x[t * columns + d] - vload(g.gaussians + q * apart + d * LANES)
                z = z * vload(g.gaussians + q * apart + (columns + d) * LANES)
                score[q] = score[q] - z * z
        top = score[0] + vload(ahead)
        for q in range(1, vectors):
            top = vmax(score[q] + vload(ahead + q * LANES), top)
        if not vless(vsplat(LOWEST_SCORE), top):
            lift = vlargest(top)
            if not lift > 2 * LOWEST_SCORE:
                break
            gained += lift
            for q in range(vectors):
                vstore(ahead + q * LANES, vload(ahead + q * LANES) - lift)
        for q in range(vectors):
            vspill(scores + t * width + q * LANES, score[q] + vload(ahead + q * LANES))
        _band(scores + t * width, c.log_forward, width, width, vectors, True, ahead)
        if not gaussian:
            gained += g.e.shifts[g.e.index[t]]
        t += 1
    _add(total, gained + peak * (t - first))
    _copy(ahead, width, prior)
    return t


cdef inline Py_ssize_t _glide(
    const Tables* c, Glide g, bint gaussian, const flag* last, Py_ssize_t t, Py_ssize_t count,
    double* prior, double* scores, flag* pointers, Total* total,
) noexcept nogil:
    """Return the row that it stopped at: a sequence's last, or one with a gap or an outlier."""
    if c.width == LANES:
        return _lane_glide(c, g, gaussian, last, t, count, prior, pointers, total)
    return _wide_glide(c, g, gaussian, last, t, count, prior, scores, total)
