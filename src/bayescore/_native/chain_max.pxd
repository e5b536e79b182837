# Viterbi's passes, which find the best path.
#
# Where a row is one vector, the forward pass has time to spare, and packs the row's pointers in a
# byte. Otherwise it keeps the scores, from which the one pointer that is needed is found later.
#
# Most steps of a wide chain need few sources. Against a *leader* b, state i can win a state other
# than itself only if score[i] + the largest log A[i, j] - log A[b, j] reaches score[b]. A step
# takes the leader, those rivals and each state's own score, for the same bits as a full product.

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t

from bayescore._native.chain_max_glides cimport LOWEST_SCORE, Glide, _glide, _lane_step
from bayescore._native.chain_rows cimport (
    HELD, SOURCES, Evidence, Tables, Total, _add, _copy, _product, flag, lowest_bit, prefetch,
)
from bayescore._native.simd cimport (
    ALL_LANES, LANES, vec, vlargest, vless, vload, vmax, vsplat, vstore,
)

cdef enum:
    LONGEST_PAUSE = 255

cdef struct Leader:
    Py_ssize_t state
    double* reaches  # [leader, rival], each row found when it is first needed
    flag* found
    Py_ssize_t pause, wait  # full products to take, after steps that had too many rivals


cdef inline Py_ssize_t _best_source(
    const double* row, const double* into, Py_ssize_t width,
) noexcept nogil:
    """The first i with the largest row[i] + into[i]."""
    cdef vec top = vload(row) + vload(into)
    cdef Py_ssize_t q, i = 0
    for q in range(1, width // LANES):
        top = vmax(vload(row + q * LANES) + vload(into + q * LANES), top)
    # Paths mostly stay where they are, so this search is one that the processor predicts.
    top = vsplat(vlargest(top))
    while i < width - LANES and vless(vload(row + i) + vload(into + i), top) == ALL_LANES:
        i += LANES
    q = vless(vload(row + i) + vload(into + i), top)
    while q & 1:
        i, q = i + 1, q >> 1
    return i


cdef inline const double* _reach(const Tables* c, Leader* leader) noexcept nogil:
    """The most that each state gains on the leader by a move, and at least a little."""
    cdef Py_ssize_t width = c.width, b = leader.state, j, q
    cdef double* reach = leader.reaches + b * width
    cdef const double* into
    cdef double own, lead
    if leader.found[b]:
        return reach
    for j in range(width):
        reach[j] = 0.0
    for j in range(c.states):
        into = c.log_inward + j * width
        own, lead = reach[j], into[b]
        for q in range(width // LANES):
            vstore(reach + q * LANES,
                   vmax(vload(into + q * LANES) - lead, vload(reach + q * LANES)))
        reach[j] = own
    for j in range(width):
        reach[j] += 1e-9  # more than rounding, so that whatever might tie is a rival
    reach[b], leader.found[b] = -INFINITY, True
    return reach


cdef inline bint _follow(
    const Tables* c, Leader* leader, const double* row, double* out, flag* pointer,
) noexcept nogil:
    """The step from few sources, unless there are too many rivals.

    If there is none, ``pointer`` becomes one more than the leader.
    """
    cdef Py_ssize_t width = c.width, n_rivals = 0, q, i
    cdef const double* reach = _reach(c, leader)
    cdef const double* moves
    cdef vec top = vsplat(-INFINITY), lead = vsplat(row[leader.state])
    cdef int rivals
    for q in range(width // LANES):
        top = vmax(vload(row + q * LANES) + vload(reach + q * LANES), top)
    cdef bint contested = vless(lead, top)
    if contested:
        leader.state = _best_source(row, c.padding, width)
        reach, lead = _reach(c, leader), vsplat(row[leader.state])
    moves = c.log_outward + leader.state * width
    for q in range(width // LANES):
        top = vload(row + q * LANES) + vload(c.log_stay + q * LANES)
        vstore(out + q * LANES, vmax(vload(moves + q * LANES) + lead, top))
    for q in range(width // LANES if contested else 0):
        rivals, i = vless(lead, vload(row + q * LANES) + vload(reach + q * LANES)), q * LANES
        while rivals:
            if rivals & 1:
                n_rivals += 1
                if n_rivals > width // 4:
                    return False
                _challenge(row[i], c.log_outward + i * width, width, out)
            rivals, i = rivals >> 1, i + 1
    if not n_rivals and leader.state < 255:
        pointer[0] = leader.state + 1
    return True


cdef inline void _challenge(
    double score, const double* moves, Py_ssize_t width, double* best,
) noexcept nogil:
    cdef Py_ssize_t q
    for q in range(width // LANES):
        vstore(best + q * LANES, vmax(vload(moves + q * LANES) + score, vload(best + q * LANES)))


cdef inline void _wide_step(
    const Tables* c, Leader* leader, const double* row, Py_ssize_t t, double* out, flag* pointer,
) noexcept nogil:
    pointer[0] = 0
    if leader and leader.wait:
        leader.wait -= 1
    elif leader and _follow(c, leader, row, out, pointer):
        leader.pause //= 2
        return
    elif leader:
        leader.wait, leader.pause = leader.pause, min(4 * leader.pause + 1, LONGEST_PAUSE)
    _product(row, c.log_forward, c.width, True, t, out)


cdef inline Py_ssize_t _maximize(
    const Tables* c, const Evidence* e, const flag* last, Py_ssize_t count,
    Leader* leader,  # or NULL, for full products
    double* prior,  # in and out: each state's best log probability before the row's evidence
    double* scores, flag* pointers, Total* total,  # out
) noexcept nogil:
    """Return the first impossible row, or ``count``."""
    cdef Py_ssize_t width = c.width, t = 0, q
    cdef const double* logs = e.logs
    cdef const Py_ssize_t* index = e.index
    cdef double* row
    cdef const double* evidence
    cdef const double* shifts = e.shifts
    cdef double shift, shifted = 0.0
    cdef vec score, top
    while t < count:
        if width <= HELD:
            t = _glide(c, Glide(NULL, 0, NULL, e[0]), False, last, t, count, prior, scores,
                       pointers, total)
            if t == count:
                break
        prefetch(e.upcoming, t * e.row_bytes)
        row, top = scores + t * width, vsplat(-INFINITY)
        evidence = logs + index[t] * width
        for q in range(width // LANES):
            score = vload(evidence + q * LANES) + vload(prior + q * LANES)
            vstore(row + q * LANES, score)
            top = vmax(score, top)
        if last[t] or vless(top, vsplat(LOWEST_SCORE)) == ALL_LANES:
            shift = vlargest(top)
            if shift == -INFINITY:
                return t
            _add(total, shift)
            for q in range(width // LANES):
                vstore(row + q * LANES, vload(row + q * LANES) - shift)
        if last[t]:
            _copy(c.log_start, width, prior)
        elif width == LANES:
            vstore(prior, _lane_step(vload(row), c.log_forward, False, pointers + t))
        else:
            _wide_step(c, leader, row, t, prior, pointers + t)
        shifted += shifts[index[t]]
        t += 1
    _add(total, shifted)
    return count


cdef inline Py_ssize_t _held_source(
    const double* row, const double* into, Py_ssize_t width, Py_ssize_t likely,
) noexcept nogil:
    """What ``_best_source`` gives, with one branch, for rows that stay in registers."""
    cdef vec sums[4]
    cdef vec top = vsplat(row[likely] + into[likely])
    cdef Py_ssize_t q
    cdef unsigned int lower = 0
    for q in range(width // LANES):
        sums[q] = vload(row + q * LANES) + vload(into + q * LANES)
        lower |= vless(sums[q], top) << q * LANES
    if lower == (1u << width) - 1 - (1u << likely):
        return likely
    for q in range(width // LANES):
        top = vmax(sums[q], top)
    top, lower = vsplat(vlargest(top)), 0
    for q in range(width // LANES):
        lower |= vless(sums[q], top) << q * LANES
    return lowest_bit(~lower)


cdef inline void _trace_back(
    const Tables* c, const flag* last, Py_ssize_t count, const double* scores,
    const flag* pointers, Py_ssize_t later, Py_ssize_t* out,
) noexcept nogil:
    cdef const double* into
    cdef const double* row
    cdef Py_ssize_t width = c.width, t = count - 1, leader
    cdef uint32_t eights
    cdef double stay, move
    while t >= 0:
        if width == LANES:
            eights = 8 * later
            while t >= 0 and not last[t]:
                eights = SOURCES[pointers[t]] >> (eights & 31)
                out[t] = later = eights >> 3 & 3
                t -= 1
            if t < 0:
                break
        row, into = scores + t * width, c.log_inward + later * width
        if width <= HELD and not last[t]:
            later = min(_held_source(row, into, width, later), c.states - 1)
        elif last[t] or not pointers[t]:
            later = min(_best_source(row, c.padding if last[t] else into, width), c.states - 1)
        elif pointers[t] - 1 != later:
            leader = pointers[t] - 1
            stay, move = row[later] + into[later], row[leader] + into[leader]
            if move > stay or (move == stay and leader < later):
                later = leader
        out[t] = later
        t -= 1
