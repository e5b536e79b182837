# Viterbi's passes, which find the best path.
#
# Where a row is one vector, the forward pass has time to spare, and packs the row's pointers in a
# byte. Otherwise it keeps the scores, from which the one pointer that is needed is found later.
#
# Such narrow steps mostly wait on each other, so a *glide* cuts a long stretch into parts and takes
# a step of each in turn. A part begins a margin early, from a guess. It is kept only if its scores
# at the cut prove to be those of the part before, but for a constant.
#
# Most steps of a wide chain need few sources. Against a *leader* b, state i can win a state other
# than itself only if score[i] + the largest log A[i, j] - log A[b, j] reaches score[b]. A step
# takes the leader, those rivals and each state's own score, for the same bits as a full product.

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t
from libc.string cimport memchr

from bayescore._native.chain_rows cimport (
    SOURCES, Evidence, Tables, Total, _add, _copy, _padded, _product, flag, prefetch, vspill,
)
from bayescore._native.simd cimport (
    ALL_LANES, LANES, vec, vlane, vlargest, vless, vload, vmax, vsplat, vstore,
)

cdef enum:
    LOWEST_SCORE = -256  # scores are lifted back to zero, where floats tell close paths apart
    LONGEST_PAUSE = 255
    STRETCH = 16384  # the most rows that are cut
    PARTS = 4
    MARGIN = 128  # the rows before a cut in which its far side forgets where it began

# What a glide reads: the values and the parameters of diagonal Gaussians, or prepared evidence.
cdef struct Glide:
    const double* x
    Py_ssize_t columns
    const double* gaussians
    Evidence e

cdef struct Leader:
    Py_ssize_t state
    double* reaches  # [leader, rival], each row found when it is first needed
    flag* found
    Py_ssize_t pause, wait  # full products to take, after steps that had too many rivals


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
                prefetch(g.x + (t + k * apart) * columns, 1024)
                score[k] = constants
            else:
                score[k] = vload(g.e.logs + g.e.index[t + k * apart] * LANES)
        for d in range(columns if gaussian else 0):
            for k in range(n):
                z = g.x[(t + k * apart) * columns + d] - vload(p + d * LANES)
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


cdef inline Py_ssize_t _glide(
    const Tables* c, Glide g, bint gaussian, const flag* last, Py_ssize_t t, Py_ssize_t count,
    double* prior, flag* pointers, Total* total,
) noexcept nogil:
    """Return the row that it stopped at: a sequence's last, or one with a gap or an outlier."""
    cdef const flag* found
    cdef Py_ssize_t stop = t, apart, cut, k
    cdef vec ahead[PARTS]
    cdef vec guess[PARTS]
    cdef double gained[PARTS]
    ahead[0] = vload(prior)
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
        if width == LANES:
            t = _glide(c, Glide(NULL, 0, NULL, e[0]), False, last, t, count, prior, pointers, total)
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
        leader = -1 if last[t] else pointers[t] - 1
        if leader < 0:
            later = min(_best_source(row, c.padding if last[t] else into, width), c.states - 1)
        elif leader != later:
            stay, move = row[later] + into[later], row[leader] + into[leader]
            if move > stay or (move == stay and leader < later):
                later = leader
        out[t] = later
        t -= 1
