# The passes that sum over paths: filtering, smoothing and sampling.
#
# Probabilities are rescaled at each step, which alone would lose a state that sinks below the
# range of floats and later returns. What a step drops is under 1e-80, so it cannot matter while
# every predicted probability exceeds SUNK. A step that predicts less for some state carries
# logarithms too, and works out that state's share from its predecessors.

from libc.math cimport INFINITY, exp, log
from libc.string cimport memset

from bayescore._native.chain_rows cimport (
    HELD, SUNK, Evidence, Tables, Total, _add, _copy, _exponentiate, _flushed, _largest, _least,
    _mass, _product, _rescale, flag, prefetch,
)
from bayescore._native.chain_sum_glides cimport (
    _lane_backward, _lane_forward, _wide_backward, _wide_forward,
)
from bayescore._native.simd cimport LANES, vec, vless, vload, vlog, vmax, vsplat, vstore, vsum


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
    cdef vec mass = vsplat(_mass(row, width))
    cdef Py_ssize_t q
    for q in range(width // LANES):
        vstore(out + q * LANES, vload(row + q * LANES) / mass)


cdef inline bint _has_sunk(const double* predicted, Py_ssize_t width) noexcept nogil:
    return vless(_least(predicted, width), vsplat(SUNK))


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
        if width <= HELD and not sunk:
            j = t
            if width == LANES:
                t = _lane_forward(c, e, last, t, count, prior, filtered, predicted, &product,
                                  &shifted)
            else:
                t = _wide_forward(c, e, last, t, count, prior, filtered, predicted, &product,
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
        _rescale(c, scale, row, after)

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
        if width <= HELD and not (last[t] | logged[t]):
            if width == LANES:
                t = _lane_backward(c, last, t, logged, filtered, later, out, stride, pairs)
            else:
                t = _wide_backward(c, last, t, logged, filtered, predicted, later, out, stride,
                                   ratios)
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
