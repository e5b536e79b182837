"""Passes over a Markov chain that see only start, transitions and log likelihoods.

A ``Sweep`` works on one segment of rows at a time, and ``last`` marks the rows that end a
sequence. A forward pass takes and leaves a *carry*, so segments can follow one another or be
run again from a saved carry. The backward passes read only what the forward pass stored.

Probabilities are rescaled at each step, which alone would lose a state that sinks below the
range of floats and later returns. What a step drops is under 1e-80, so it cannot matter while
every predicted probability exceeds SUNK. A step that predicts less for some state carries
logarithms too, and works out that state's share from its predecessors.
"""

import numpy as np

from libc.math cimport INFINITY, exp, fabs, log
from libc.string cimport memcpy, memset

from bayescore._native.layout cimport require
from bayescore._native.simd cimport (
    LANES, vec, vexp, vlargest, vload, vlog, vmax, vmin, vsplat, vstore, vsum, vwhere_less,
)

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
    # Each pass is compiled once more for NARROW rows, whose loops cost more than their work.
    # The constant reaches those loops only if everything on the way is inlined.
    """
    #ifdef __GNUC__
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #endif
    """

cdef enum:
    NARROW = 4
    CHUNK = 32  # rows prepared at a time, so that the steps wait on nothing but each other

ctypedef unsigned char flag

# Rows are `width` long: whole vectors, padded with states that are impossible.
cdef struct Tables:
    Py_ssize_t states
    Py_ssize_t width
    const double* start
    const double* log_start
    const double* padding  # 1 for a padded state, whose prediction must not look sunk
    const double* forward  # [from, to]
    const double* backward  # [to, from]
    const double* log_forward
    const double* log_backward
    const Py_ssize_t* first_source  # the states that can reach j are
    const Py_ssize_t* sources  # sources[first_source[j]:first_source[j + 1]]

cdef struct Total:
    double value
    double lost


cdef inline void _add(Total* total, double term) noexcept nogil:
    # Kahan's sum: a sequence may have 1e8 terms.
    cdef double corrected = term - total.lost
    cdef double value = total.value + corrected
    total.lost = (value - total.value) - corrected if fabs(value) < INFINITY else 0.0
    total.value = value


cdef inline void _band(
    const double* x, const double* matrix, Py_ssize_t width, Py_ssize_t vectors, bint best,
    double* out,
) noexcept nogil:
    # Even and odd rows have their own totals, which halves the chain of dependent operations.
    cdef vec even[4]
    cdef vec odd[4]
    cdef vec a, b
    cdef Py_ssize_t _, q
    for q in range(vectors):
        a, b = vload(matrix + q * LANES), vload(matrix + width + q * LANES)
        even[q] = a + x[0] if best else a * x[0]
        odd[q] = b + x[1] if best else b * x[1]
    for _ in range(1, width // 2):
        x += 2
        matrix += 2 * width
        for q in range(vectors):
            a, b = vload(matrix + q * LANES), vload(matrix + width + q * LANES)
            even[q] = vmax(a + x[0], even[q]) if best else a * x[0] + even[q]
            odd[q] = vmax(b + x[1], odd[q]) if best else b * x[1] + odd[q]
    for q in range(vectors):
        vstore(out + q * LANES, vmax(even[q], odd[q]) if best else even[q] + odd[q])


cdef inline void _product(
    const double* x, const double* matrix, Py_ssize_t width, bint best, double* out,
) noexcept nogil:
    """out = x @ matrix, or if ``best``, out[j] = the largest x[i] + matrix[i, j]."""
    cdef Py_ssize_t j = 0
    while j + 4 * LANES <= width:
        _band(x, matrix + j, width, 4, best, out + j)
        j += 4 * LANES
    if j + 2 * LANES <= width:
        _band(x, matrix + j, width, 2, best, out + j)
        j += 2 * LANES
    if j < width:
        _band(x, matrix + j, width, 1, best, out + j)


cdef inline double _largest(const double* row, Py_ssize_t width) noexcept nogil:
    cdef vec top = vload(row)
    cdef Py_ssize_t q
    for q in range(1, width // LANES):
        top = vmax(vload(row + q * LANES), top)
    return vlargest(top)


cdef inline void _exponentiate(
    const double* row, double shift, Py_ssize_t width, double* out,
) noexcept nogil:
    cdef Py_ssize_t q
    for q in range(width // LANES):
        vstore(out + q * LANES, vexp(vload(row + q * LANES) - shift, LEAST_LOG_LIKELIHOOD))


cdef inline void _logarithms(const double* row, Py_ssize_t width, double* out) noexcept nogil:
    """Right for the entries that are not sunk."""
    cdef Py_ssize_t q
    for q in range(width // LANES):
        vstore(out + q * LANES, vlog(vmax(vload(row + q * LANES), vsplat(SUNK))))


cdef inline void _copy(const double* row, Py_ssize_t count, double* out) noexcept nogil:
    # Rows are short, and a call to memcpy would cost more than the step.
    cdef Py_ssize_t q, j
    for q in range(count // LANES):
        vstore(out + q * LANES, vload(row + q * LANES))
    for q in range(LANES - 1):
        j = count - count % LANES + q
        if j < count:
            out[j] = row[j]


cdef inline void _prepare(
    const Tables* c, const double* rows, Py_ssize_t count, double* out, double* shifts,  # out
) noexcept nogil:
    """Pad rows and take off each one's largest entry, which could swamp whatever is added."""
    cdef Py_ssize_t width = c.width, t, q
    cdef double* row
    for t in range(count):
        vstore(out + (t + 1) * width - LANES, vsplat(-INFINITY))
        _copy(rows + t * c.states, c.states, out + t * width)
    for t in range(count):
        row = out + t * width
        shifts[t] = _largest(row, width)
        for q in range(width // LANES):
            vstore(row + q * LANES, vload(row + q * LANES) - shifts[t])


cdef inline double _inflow(
    const Tables* c, const double* log_filtered, Py_ssize_t j, double* log_scale,  # out
) noexcept nogil:
    """State j's predicted probability, however small, is the result times exp(log_scale)."""
    cdef const double* into = c.log_backward + j * c.width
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


cdef inline bint _has_sunk(const double* predicted, Py_ssize_t width) noexcept nogil:
    cdef vec least = vload(predicted)
    cdef Py_ssize_t q
    for q in range(1, width // LANES):
        least = vmin(vload(predicted + q * LANES), least)
    return vlargest(-least) > -SUNK


cdef inline Py_ssize_t _filter(
    const Tables* c, const double* log_likelihoods, const flag* last, Py_ssize_t count,
    double* carry,  # in and out: the prediction, then its logs, which count only if it has sunk
    double* filtered, double* predicted, flag* logged, Total* total,  # out
    double* scratch,
) noexcept nogil:
    """Return the first impossible row, or -1. A ``logged`` row of ``filtered`` holds logs."""
    cdef Py_ssize_t width = c.width, t, q, j, ahead
    cdef double* log_prior = carry + width
    cdef const double* prior = carry
    cdef const double* evidence
    cdef double* row
    cdef double* after
    cdef double shifts[CHUNK]
    cdef double shift, scale, product = 1.0
    cdef bint sunk = _has_sunk(prior, width), start_sunk = _has_sunk(c.start, width)
    cdef vec joint, mass
    for t in range(count):
        row, after = filtered + t * width, predicted + t * width
        if t % CHUNK == 0:
            ahead = min(CHUNK, count - t)
            _prepare(c, log_likelihoods + t * c.states, ahead, scratch, shifts)
            _exponentiate(scratch, 0.0, ahead * width, row)
        evidence, shift = scratch + t % CHUNK * width, 0.0
        if shifts[t % CHUNK] == -INFINITY:
            return t

        mass = vsplat(0.0)
        if sunk:
            for j in range(width):
                row[j] = log_prior[j] + evidence[j]
            shift = _largest(row, width)
            _exponentiate(row, shift, width, row)
        for q in range(width // LANES):
            joint = vload(row + q * LANES)
            if not sunk:
                joint = joint * vload(prior + q * LANES)
                vstore(row + q * LANES, joint)
            mass = mass + joint
        if shift == -INFINITY:
            return t
        _product(row, c.forward, width, False, after)
        scale = 1.0 / vsum(mass)
        for q in range(width // LANES):
            vstore(row + q * LANES, vload(row + q * LANES) * scale)
            vstore(after + q * LANES,
                   vload(after + q * LANES) * scale + vload(c.padding + q * LANES))

        # One log for a long run of steps.
        _add(total, shifts[t % CHUNK] + shift)
        product *= scale
        if not 1e-200 < product < 1e200:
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
            prior, sunk = c.start, start_sunk
            _copy(c.log_start, width, log_prior)
    _add(total, -log(product))
    if count:
        _copy(prior, width, carry)
    return -1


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
                part = scale * exp(log_filtered[i] + c.log_backward[j * c.width + i] - top)
                share[i] += part
                counts[i * c.states + j] += part
            later[j] = 0.0


cdef inline void _smooth(
    const Tables* c, const flag* last, Py_ssize_t count, const flag* logged,
    double* filtered, double* predicted,  # become plain probabilities, and smoothed / predicted
    double* later,  # in and out: the smoothed probabilities of the row after
    double* out, double* counts, double* scratch,
) noexcept nogil:
    # smoothed[t, i] = filtered[t, i] * sum over j of A[i, j] smoothed[t + 1, j] / predicted[t, j]
    cdef Py_ssize_t width = c.width, t, q, j
    cdef double* pulled = scratch
    cdef double* share = scratch + width
    cdef double* row
    cdef double* ratio
    cdef double mass
    cdef vec value
    for t in range(count - 1, -1, -1):
        row, ratio = filtered + t * width, predicted + t * width
        if last[t]:
            memset(ratio, 0, width * sizeof(double))
            _copy(row, width, later)
        else:
            if logged[t]:
                _smooth_sunk(c, row, ratio, later, share, counts)
                _exponentiate(row, 0.0, width, row)
            for q in range(width // LANES):
                value = vsplat(1.0) / vmax(vload(ratio + q * LANES), vsplat(SUNK))
                vstore(ratio + q * LANES, value * vload(later + q * LANES))
            _product(ratio, c.backward, width, False, pulled)
            for q in range(width // LANES):
                value = vload(pulled + q * LANES) * vload(row + q * LANES)
                if logged[t]:
                    value = value + vload(share + q * LANES)
                vstore(later + q * LANES,
                       vwhere_less(value, vsplat(LEAST_POSTERIOR), vsplat(0.0), value))
        if t % CHUNK == 0:
            # Each step keeps the sum at one but for rounding, which must not build up.
            mass = 0.0
            for j in range(c.states):
                mass += later[j]
            for j in range(c.states):
                later[j] /= mass
        _copy(later, c.states, out + t * c.states)


cdef void _sample(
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
                weights[i] = row[i] + c.log_backward[later * width + i]
            _exponentiate(weights, _largest(weights, width), width, weights)
        else:
            for i in range(width):
                weights[i] = row[i] * c.backward[later * width + i]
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


cdef inline Py_ssize_t _maximize(
    const Tables* c, const double* log_likelihoods, const flag* last, Py_ssize_t count,
    double* prior,  # in and out: each state's best log probability before the row's evidence
    double* scores, Total* total,  # out
) noexcept nogil:
    """Return the first impossible row, or -1."""
    cdef Py_ssize_t width = c.width, t, q
    cdef double* row
    cdef double shifts[CHUNK]
    cdef double shift
    for t in range(count):
        row = scores + t * width
        if t % CHUNK == 0:
            _prepare(c, log_likelihoods + t * c.states, min(CHUNK, count - t), row, shifts)
        for q in range(width // LANES):
            vstore(row + q * LANES, vload(row + q * LANES) + vload(prior + q * LANES))
        # Scores stay near zero, where floats can tell close paths apart.
        shift = _largest(row, width)
        if shift == -INFINITY or shifts[t % CHUNK] == -INFINITY:
            return t
        _add(total, shifts[t % CHUNK] + shift)
        if last[t]:
            _copy(c.log_start, width, prior)
        else:
            _product(row, c.log_forward, width, True, prior)
            for q in range(width // LANES):
                vstore(prior + q * LANES, vload(prior + q * LANES) - shift)
    return -1


cdef inline void _trace_back(
    const Tables* c, const flag* last, Py_ssize_t count, const double* scores, Py_ssize_t later,
    Py_ssize_t* out,
) noexcept nogil:
    # Finding the one pointer that is needed here is cheaper than keeping them all on the way.
    cdef const double* into
    cdef const double* row
    cdef double top
    cdef vec best
    cdef Py_ssize_t t, q
    for t in range(count - 1, -1, -1):
        into = c.padding if last[t] else c.log_backward + later * c.width
        row = scores + t * c.width
        best = vload(row) + vload(into)
        for q in range(1, c.width // LANES):
            best = vmax(vload(row + q * LANES) + vload(into + q * LANES), best)
        # Paths mostly stay where they are, so this search is one that the processor predicts.
        top, later = vlargest(best), 0
        while later < c.states - 1 and row[later] + into[later] < top:
            later += 1
        out[t] = later


cdef inline Tables _narrow(const Tables* c) noexcept nogil:
    cdef Tables narrow = c[0]
    narrow.width = NARROW
    return narrow


def _aligned(rows, width):
    """An empty matrix that starts on a cache line."""
    memory = np.empty(rows * width + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip:skip + rows * width].reshape(rows, width)


cdef class Chain:
    """Start and transition probabilities, laid out for the passes. Threads may share one."""

    cdef Tables tables
    cdef object buffers  # keeps what `tables` points to alive
    cdef readonly object transitions  # those that the fast path uses

    def __cinit__(self, const double[::1] start not None, const double[:, ::1] matrix not None):
        cdef Py_ssize_t states = start.shape[0], step = max(LANES, 2)
        cdef Py_ssize_t width = (states + step - 1) // step * step
        require(0 < states == matrix.shape[0] == matrix.shape[1], "one row a state is needed")
        padding = np.arange(width) >= states
        first = np.pad(start, (0, width - states))
        padded = np.pad(matrix, (0, width - states))
        kept = np.where(padded >= LEAST_TRANSITION, padded, 0.0)
        with np.errstate(divide="ignore"):
            logs = np.log(padded)
            parts = [kept, kept.T, logs, logs.T, first + padding, np.log(first), padding]
        stacked = _aligned(4 * width + 3, width)
        stacked[:] = np.vstack(parts)
        targets, sources = np.nonzero(padded.T)
        links = np.append(np.searchsorted(targets, np.arange(states + 1)), sources)
        cdef const double[:, ::1] rows = stacked
        cdef const Py_ssize_t[::1] graph = links
        self.buffers, self.transitions = (stacked, links), kept[:states, :states]
        self.tables = Tables(
            states=states, width=width, start=&rows[4 * width, 0],
            log_start=&rows[4 * width + 1, 0], padding=&rows[4 * width + 2, 0],
            forward=&rows[0, 0], backward=&rows[width, 0], log_forward=&rows[2 * width, 0],
            log_backward=&rows[3 * width, 0], first_source=&graph[0], sources=&graph[states + 1],
        )

    def first_carry(self):
        """The carry before the first row of a sequence."""
        return self.buffers[0][-3:-1].copy()


cdef class Sweep:
    """One thread's room for segments of up to ``capacity`` rows."""

    cdef Chain chain
    cdef double[:, ::1] rows, predicted, scratch
    cdef flag[::1] logged, last
    cdef Py_ssize_t count  # rows of the last forward pass that a backward pass may read

    def __cinit__(self, Chain chain not None, Py_ssize_t capacity):
        require(capacity > 0, "the capacity must be positive")
        self.chain = chain
        self.rows = _aligned(capacity, chain.tables.width)
        self.predicted = _aligned(capacity, chain.tables.width)
        self.scratch = _aligned(CHUNK, chain.tables.width)
        self.logged, self.last = np.zeros((2, capacity), np.uint8)

    def forward(
        self, const double[:, ::1] log_likelihoods, const flag[::1] last, double[:, ::1] carry,
        bint best,
    ):
        """Filter, or if ``best`` run Viterbi's recursion.

        Return the segment's share of the log probability, and its first impossible row or -1.
        """
        cdef const Tables* c = &self.chain.tables
        cdef Py_ssize_t count = log_likelihoods.shape[0], failed
        cdef Total total = Total(0.0, 0.0)
        cdef Tables narrow = _narrow(c)
        require(
            log_likelihoods.shape[1] == c.states and last.shape[0] == count <= self.rows.shape[0]
            and carry.shape[0] == 2 and carry.shape[1] == c.width,
            "the segment does not fit the sweep",
        )
        with nogil:
            memcpy(&self.last[0], &last[0], count)
            if c.width == NARROW:
                failed = _forward(self, &narrow, &log_likelihoods[0, 0], count, &carry[0, 0],
                                  best, &total)
            else:
                failed = _forward(self, c, &log_likelihoods[0, 0], count, &carry[0, 0], best,
                                  &total)
        self.count = count if failed < 0 else 0
        return total.value, failed

    cdef int _check_rows(self, double[:, ::1] out) except -1:
        return require(
            out.shape[0] == self.count and out.shape[1] == self.chain.tables.states,
            "out must match the segment",
        )

    cdef int _check_path(self, Py_ssize_t later, Py_ssize_t[::1] out) except -1:
        return require(
            out.shape[0] == self.count and 0 <= later < self.chain.tables.states,
            "out must match the segment, and later must be a state",
        )

    def filtered(self, double[:, ::1] out):
        """Write the filtered probabilities."""
        cdef const Tables* c = &self.chain.tables
        cdef const double* row
        cdef Py_ssize_t t
        self._check_rows(out)
        with nogil:
            for t in range(self.count):
                row = &self.rows[t, 0]
                if self.logged[t]:
                    _exponentiate(row, 0.0, c.width, &self.scratch[0, 0])
                    row = &self.scratch[0, 0]
                _copy(row, c.states, &out[t, 0])

    def smooth(self, const double[::1] later, double[:, ::1] out):
        """Write the smoothed probabilities, given those of the row after the segment.

        Return the expected counts of the transitions out of its rows. This uses up the pass.
        """
        cdef const Tables* c = &self.chain.tables
        self._check_rows(out)
        require(later.shape[0] == c.states, "later must have one probability a state")
        counts = np.zeros((c.states, c.states))
        cdef double[:, ::1] sunk_counts = counts
        cdef Tables narrow = _narrow(c)
        cdef double* carried = &self.scratch[2, 0]
        with nogil:
            memset(carried, 0, c.width * sizeof(double))
            _copy(&later[0], c.states, carried)
            if c.width == NARROW:
                _backward(self, &narrow, carried, &out[0, 0], &sunk_counts[0, 0])
            else:
                _backward(self, c, carried, &out[0, 0], &sunk_counts[0, 0])
        used, self.count = np.s_[:self.count, :c.states], 0
        pairs = np.asarray(self.rows)[used].T @ np.asarray(self.predicted)[used]
        return counts + self.chain.transitions * pairs

    def sample(self, const double[::1] uniforms, Py_ssize_t later, Py_ssize_t[::1] out):
        """Draw a path, given the state of the row after the segment."""
        self._check_path(later, out)
        require(uniforms.shape[0] == self.count, "one uniform a row is needed")
        with nogil:
            _sample(&self.chain.tables, &self.last[0], self.count, &self.logged[0],
                    &self.rows[0, 0], &uniforms[0], later, &out[0], &self.scratch[0, 0])

    def trace_back(self, Py_ssize_t later, Py_ssize_t[::1] out):
        """Write the best path, given the state of the row after the segment."""
        self._check_path(later, out)
        with nogil:
            _trace_back(&self.chain.tables, &self.last[0], self.count, &self.rows[0, 0], later,
                        &out[0])


cdef inline Py_ssize_t _forward(
    Sweep sweep, const Tables* c, const double* log_likelihoods, Py_ssize_t count, double* carry,
    bint best, Total* total,
) noexcept nogil:
    if best:
        return _maximize(c, log_likelihoods, &sweep.last[0], count, carry + c.width,
                         &sweep.rows[0, 0], total)
    return _filter(c, log_likelihoods, &sweep.last[0], count, carry, &sweep.rows[0, 0],
                   &sweep.predicted[0, 0], &sweep.logged[0], total, &sweep.scratch[0, 0])


cdef inline void _backward(
    Sweep sweep, const Tables* c, double* later, double* out, double* counts,
) noexcept nogil:
    _smooth(c, &sweep.last[0], sweep.count, &sweep.logged[0], &sweep.rows[0, 0],
            &sweep.predicted[0, 0], later, out, counts, &sweep.scratch[0, 0])
