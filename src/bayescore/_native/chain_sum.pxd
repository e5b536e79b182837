# The passes that sum over paths: filtering, smoothing and sampling.
#
# Probabilities are rescaled at each step, which alone would lose a state that sinks below the
# range of floats and later returns. What a step drops is under 1e-80, so it cannot matter while
# every predicted probability exceeds SUNK. A step that predicts less for some state carries
# logarithms too, and works out that state's share from its predecessors.
#
# Where a row is one vector, a *glide* takes the ordinary steps in registers. It stops at
# anything else, and the general step takes over. It rescales nothing and stores no prediction, so
# in such a chain a row of `filtered` is known only up to a factor.

from libc.math cimport INFINITY, exp, log
from libc.string cimport memset

from bayescore._native.chain_rows cimport (
    LEAST_POSTERIOR, SUNK, Evidence, Tables, Total, _add, _copy, _exponentiate, _largest,
    _product, flag, prefetch, vsettled, vswap,
)
from bayescore._native.simd cimport (
    LANES, vec, vless, vload, vlog, vmax, vmin, vsplat, vstore, vsum, vwhere_less,
)


cdef inline void _logarithms(const double* row, Py_ssize_t width, double* out) noexcept nogil:
    """Right for the entries that are not sunk."""
    cdef Py_ssize_t q
    for q in range(width // LANES):
        vstore(out + q * LANES, vlog(vmax(vload(row + q * LANES), vsplat(SUNK))))


cdef inline double _inflow(
    const Tables* c, const double* log_filtered, Py_ssize_t j, double* log_scale,  # out
) noexcept nogil:
    """State j's predicted probability, however small, is the result times exp(log_scale)."""
    cdef const double* into = c.log_inward + j * c.width
    cdef double top = -INFINITY, total = 0.0, gap
    cdef Py_ssize_t at
    for at in range(c.first_source[j], c.first_source[j + 1]):
        top = max(top, log_filtered[c.sources[at]] + into[c.sources[at]])
    log_scale[0] = top
    if top == -INFINITY:
        return 1.0
    for at in range(c.first_source[j], c.first_source[j + 1]):
        gap = log_filtered[c.sources[at]] + into[c.sources[at]] - top
        if gap > -40.0:
            total += exp(gap) if gap else 1.0
    return total


cdef inline void _normalise(const double* row, Py_ssize_t width, double* out) noexcept nogil:
    cdef vec mass = vsplat(0.0)
    cdef Py_ssize_t q
    for q in range(width // LANES):
        mass = mass + vload(row + q * LANES)
    mass = vsplat(vsum(mass))
    for q in range(width // LANES):
        vstore(out + q * LANES, vload(row + q * LANES) / mass)


cdef inline bint _has_sunk(const double* predicted, Py_ssize_t width) noexcept nogil:
    cdef vec least = vload(predicted)
    cdef Py_ssize_t q
    for q in range(1, width // LANES):
        least = vmin(vload(predicted + q * LANES), least)
    return vless(least, vsplat(SUNK))


cdef inline vec _lane_product(vec x, const vec* diagonals) noexcept nogil:
    cdef vec even = vsettled(x * diagonals[0]), odd = vsettled(vswap(x, 1) * diagonals[1])
    if LANES == 4:
        even = vswap(x, 2) * diagonals[2] + even
        odd = vswap(x, 3) * diagonals[3] + odd
    return even + odd


cdef inline Py_ssize_t _glide_forward(
    const Tables* c, const Evidence* e, const flag* last, Py_ssize_t t, Py_ssize_t count,
    const double* prior, double* filtered, double* predicted,
    double* product, double* shifted,  # multiplied, and added to
) noexcept nogil:
    """Return the row that it stopped at. Only the row before that gets its prediction."""
    cdef const double* plain = e.plain
    cdef const double* shifts = e.shifts
    cdef const Py_ssize_t* index = e.index
    cdef const char* upcoming = e.upcoming
    cdef Py_ssize_t first = t, row_bytes = e.row_bytes, kind, k
    cdef vec ahead = vload(prior), padding = vload(c.padding), evidence, after
    # Between these bounds no state has sunk, whatever the row's scale.
    cdef vec least = vsplat(1e5 * SUNK) - padding, most = vsplat(1e4)
    cdef vec matrix[4]
    cdef vec weighted[4]
    cdef double scale, total = 0.0
    for k in range(LANES):
        matrix[k] = vload(c.diagonals + k * LANES)
    while t < count and not last[t]:
        prefetch(upcoming, t * row_bytes)
        kind = index[t]
        # The evidence goes into the matrix, which need not wait for the step before.
        evidence = vload(plain + kind * LANES)
        for k in range(LANES):
            weighted[k] = matrix[k] * vswap(evidence, k)
        after = _lane_product(ahead, weighted)
        if vless(after, least) | vless(most, after):
            break
        vstore(filtered + t * LANES, ahead * evidence)
        ahead = after
        total += shifts[kind]
        t += 1
    if t > first:
        scale = 1.0 / vsum(vload(filtered + (t - 1) * LANES))
        vstore(predicted + (t - 1) * LANES, ahead * scale + padding)
        product[0] *= scale
        shifted[0] += total
    return t


cdef inline Py_ssize_t _filter(
    const Tables* c, const Evidence* e, const flag* last, Py_ssize_t count,
    double* carry,  # in and out: the prediction, then its logs, which count only if it has sunk
    double* filtered, double* predicted, flag* logged, Total* total,  # out
) noexcept nogil:
    """Return the first impossible row, or ``count``. ``filtered`` has logs in a ``logged`` row."""
    cdef Py_ssize_t width = c.width, t = 0, q, j
    cdef double* log_prior = carry + width
    cdef const double* prior = carry
    cdef const double* evidence
    cdef const double* plain
    cdef double* row
    cdef double* after
    cdef double shift, scale, product = 1.0, shifted = 0.0
    cdef bint sunk = _has_sunk(prior, width)
    cdef vec joint, mass
    memset(logged, 0, count)
    while t < count:
        if width == LANES and not sunk:
            j = t
            t = _glide_forward(c, e, last, t, count, prior, filtered, predicted, &product,
                               &shifted)
            if t > j:
                prior = predicted + (t - 1) * width
            if t == count:
                break
        prefetch(e.upcoming, t * e.row_bytes)
        row, after = filtered + t * width, predicted + t * width
        evidence, plain, shift = e.logs + e.index[t] * width, e.plain + e.index[t] * width, 0.0

        mass = vsplat(0.0)
        if sunk:
            for j in range(width):
                row[j] = log_prior[j] + evidence[j]
            shift = _largest(row, width)
            if shift == -INFINITY:
                return t
            _add(total, shift)
            _exponentiate(row, shift, width, row)
            plain = row
        for q in range(width // LANES):
            joint = vload(plain + q * LANES)
            if not sunk:
                joint = joint * vload(prior + q * LANES)
                vstore(row + q * LANES, joint)
            mass = mass + joint
        _product(row, c.forward, width, False, t, after)
        scale = 1.0 / vsum(mass)
        if scale == INFINITY:
            return t
        shifted += e.shifts[e.index[t]]
        for q in range(width // LANES):
            vstore(row + q * LANES, vload(row + q * LANES) * scale)
            vstore(after + q * LANES,
                   vload(after + q * LANES) * scale + vload(c.padding + q * LANES))

        # One log for a long run of steps.
        product *= scale
        if not 1e-150 < product < 1e150:
            _add(total, -log(product))
            product = 1.0

        logged[t] = not last[t] and _has_sunk(after, width)
        if logged[t]:
            if not sunk:
                _logarithms(prior, width, log_prior)
            scale = log(scale)
            for j in range(width):
                row[j] = ((log_prior[j] + evidence[j]) - shift) + scale
            _logarithms(after, width, log_prior)
            for j in range(c.states):
                if after[j] < SUNK:
                    scale = _inflow(c, row, j, log_prior + j)
                    if scale != 1.0:
                        log_prior[j] += log(scale)
        prior, sunk = after, logged[t]
        if last[t]:
            prior, sunk = c.start, _has_sunk(c.start, width)
            _copy(c.log_start, width, log_prior)
        t += 1
    _add(total, shifted - log(product))
    _copy(prior, width, carry)
    return count


cdef inline void _smooth_sunk(
    const Tables* c, const double* log_filtered, const double* predicted,
    double* later,  # in and out: the sunk states' share is taken out of it
    double* share, double* counts,  # out, and added to
) noexcept nogil:
    cdef Py_ssize_t j, at, i
    cdef double scale, top, part
    memset(share, 0, c.width * sizeof(double))
    for j in range(c.states):
        if predicted[j] < SUNK and later[j] > 0:
            scale = later[j] / _inflow(c, log_filtered, j, &top)
            for at in range(c.first_source[j], c.first_source[j + 1]):
                i = c.sources[at]
                part = scale * exp(log_filtered[i] + c.log_inward[j * c.width + i] - top)
                share[i] += part
                counts[i * c.states + j] += part
            later[j] = 0.0


cdef inline vec _flushed(vec value) noexcept nogil:
    """A probability: zero if tiny, and not rounded past one."""
    return vwhere_less(value, vsplat(LEAST_POSTERIOR), vsplat(0.0), vmin(value, vsplat(1.0)))


cdef inline vec _lane_prediction(const Tables* c, const double* filtered) noexcept nogil:
    cdef vec ahead = vload(c.padding)
    cdef Py_ssize_t k
    for k in range(LANES):
        ahead = vload(c.forward + k * LANES) * filtered[k] + ahead
    return ahead


cdef inline Py_ssize_t _glide_backward(
    const Tables* c, const flag* last, Py_ssize_t t, const flag* logged, const double* filtered,
    double* later, double* out, Py_ssize_t stride, double* pairs,
) noexcept nogil:
    """From the ordinary row t, return the row that it stopped at. It adds its rows to ``pairs``."""
    cdef Py_ssize_t k
    cdef vec ratio = vload(later) / _lane_prediction(c, filtered + t * LANES), row, ahead
    cdef vec backward[4]
    cdef vec weighted[4]
    cdef vec sums[LANES]
    for k in range(LANES):
        sums[k], backward[k] = vsplat(0.0), vswap(vload(c.diagonals + k * LANES), k)
    while True:
        for k in range(LANES):
            sums[k] = ratio * filtered[t * LANES + k] + sums[k]
        row = vload(filtered + t * LANES)
        t -= 1
        if t < 0 or last[t] | logged[t]:
            break
        ahead = _lane_prediction(c, filtered + t * LANES)
        row = row / ahead
        for k in range(LANES):
            weighted[k] = backward[k] * row
        ratio = _lane_product(ratio, weighted)
        if stride == LANES:
            vstore(out + (t + 1) * LANES, _flushed(ratio * ahead))
        else:
            vstore(later, _flushed(ratio * ahead))
            _copy(later, stride, out + (t + 1) * stride)
    vstore(later, _flushed(_lane_product(ratio, backward) * row))
    _copy(later, stride, out + (t + 1) * stride)
    for k in range(LANES):
        vstore(pairs + k * LANES, vload(pairs + k * LANES) + sums[k])
    return t


cdef inline void _smooth(
    const Tables* c, const flag* last, Py_ssize_t count, const flag* logged,
    double* filtered,  # become plain probabilities
    const double* predicted,
    double* later,  # in and out: the smoothed probabilities of the row after
    double* out,  # a row of it may lie over the same or later rows of the input
    Py_ssize_t stride,  # the length of those rows: the states, or the width
    double* ratios,  # out: smoothed / predicted, unless a row is one vector
    double* counts,
    double* pairs,  # if it is, filtered.T @ ratios is added here
    double* scratch,
) noexcept nogil:
    # smoothed[t, i] = filtered[t, i] * sum over j of A[i, j] smoothed[t + 1, j] / predicted[t, j]
    cdef Py_ssize_t width = c.width, t = count - 1, q, j
    cdef double* pulled = scratch
    cdef double* share = scratch + width
    cdef double* row
    cdef double* ratio
    cdef vec value
    while t >= 0:
        if width == LANES and not (last[t] | logged[t]):
            t = _glide_backward(c, last, t, logged, filtered, later, out, stride, pairs)
            if t < 0:
                break
        row, ratio = filtered + t * width, ratios + t * width
        if last[t]:
            memset(ratio, 0, width * sizeof(double))
            _copy(row, width, later)
        else:
            if logged[t]:
                _smooth_sunk(c, row, predicted + t * width, later, share, counts)
                _exponentiate(row, 0.0, width, row)
            for q in range(width // LANES):
                value = vsplat(1.0) / vmax(vload(predicted + t * width + q * LANES), vsplat(SUNK))
                vstore(ratio + q * LANES, value * vload(later + q * LANES))
            _product(ratio, c.backward, width, False, t, pulled)
            for q in range(width // LANES):
                value = vload(pulled + q * LANES) * vload(row + q * LANES)
                if logged[t]:
                    value = value + vload(share + q * LANES)
                vstore(later + q * LANES, _flushed(value))
            if width == LANES:
                for j in range(LANES):
                    vstore(pairs + j * LANES, vload(ratio) * row[j] + vload(pairs + j * LANES))
        _copy(later, stride, out + t * stride)
        t -= 1
    # Each step keeps the sum at one but for rounding, which must not build up.
    _normalise(later, width, later)


cdef inline void _sample(
    const Tables* c, const flag* last, Py_ssize_t count, const flag* logged,
    const double* filtered, const double* uniforms, Py_ssize_t later,
    Py_ssize_t* out, double* weights,  # scratch
) noexcept nogil:
    cdef Py_ssize_t width = c.width, t, i
    cdef const double* row
    cdef double mass
    for t in range(count - 1, -1, -1):
        row = filtered + t * width
        if last[t]:
            _copy(row, width, weights)
        elif logged[t]:
            for i in range(width):
                weights[i] = row[i] + c.log_inward[later * width + i]
            _exponentiate(weights, _largest(weights, width), width, weights)
        else:
            for i in range(width):
                weights[i] = row[i] * c.inward[later * width + i]
        mass = 0.0
        for i in range(c.states):
            mass += weights[i]
            weights[i] = mass
        # A uniform is below one, so the count stops at a state of positive weight.
        mass *= uniforms[t]
        later = 0
        for i in range(c.states - 1):
            later += weights[i] <= mass
        out[t] = later
