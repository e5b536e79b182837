"""Collapsed Gibbs sampling of a Dirichlet process mixture of Gaussians.

Clusters come and go as rows of doubles: see ``partitions_clusters.pxd``.
"""

import numpy as np

cimport cython
from cpython.object cimport PyObject
from libc.math cimport INFINITY, exp, fabs, lgamma, log

from bayescore._native.layout cimport require
from bayescore._native.pacing cimport pace_polling
from bayescore._native.partitions_clusters cimport (
    COUNT, LOG_ROOT, Prior, add_row, cluster_size, copy_cluster, join, log_growth, log_peak,
    log_score, measure, remove_row,
)
from bayescore._native.partitions_students cimport (
    Table, evaluate, exponentiate, fill_gaps, find_gaps, pick, publish,
)
from bayescore._native.sampling cimport (
    bitgen_t, random_poisson, random_standard_exponential, random_standard_gamma,
    random_standard_uniform, stream_of,
)
from bayescore._native.simd cimport LANES

include "partitions_table.pxi"


@cython.final
@cython.auto_pickle(False)
cdef class Partition(_Clusters):
    """The state of a chain: a cluster for each seated row, a value in each gap, a concentration.

    ``gammas`` is ``Prior.gammas``. The concentration has a gamma prior of ``shape`` and ``rate``,
    or is fixed if the shape is 0. ``check`` is called many times a second, and may raise.
    """

    # Place 0 holds the prior, which stands for a new cluster. A label of 0 is a row not yet seated.
    cdef const double[:, ::1] given, x
    cdef const double[::1] gammas
    cdef double[:, ::1] filled, places, trial
    cdef double[::1] stays  # log_peak of each cluster less one row
    cdef int[::1] labels
    cdef Py_ssize_t[::1] members
    cdef Py_ssize_t top  # no cluster is at this place or past it
    cdef Py_ssize_t n_clusters
    cdef readonly Py_ssize_t n_seated
    cdef readonly double concentration
    cdef double shape, rate
    cdef Py_ssize_t effort
    cdef bint holed
    cdef bitgen_t* stream
    cdef object bits, check  # the first keeps the stream alive

    def __cinit__(
        self, const double[:, ::1] x not None, const double[:, ::1] factor not None, double weight,
        double dof, const double[::1] gammas not None, double concentration, double shape,
        double rate, generator, check,
    ):
        self._prepare(factor, weight, dof)
        cdef Py_ssize_t n = x.shape[0]
        require(0 < n < 2**30 and x.shape[1] == self.d, "x must match the prior")
        require(gammas.shape[0] > n + self.d, "gammas must cover the rows and columns")
        require(0 <= shape < INFINITY and 0 <= rate < INFINITY, "the gamma prior must be finite")
        self.given, self.x, self.gammas, self.prior.gammas = x, x, gammas, &gammas[0]
        self.holed = np.isnan(np.min(x))
        if self.holed:
            self.x = self.filled = np.nan_to_num(x)
        self.labels, self.members = np.zeros(n, np.intc), np.zeros(n, np.intp)
        self.trial = np.zeros((3, cluster_size(self.d)))
        self.shape, self.rate, self.check = shape, rate, check
        self.stream, self.bits = stream_of(generator), generator.bit_generator
        self.concentration, self.top = min(max(concentration, 1e-300), 1e300), 1
        self._lay_out(np.array([self._empty]), 1)

    cdef _lay_out(self, clusters, Py_ssize_t room):
        """Take ``clusters``, the prior first, with places for at least ``room``."""
        cdef Py_ssize_t k, n_groups = max(room, len(clusters)) // LANES + 1
        places, stays = np.tile(self._empty, (n_groups * LANES, 1)), np.zeros(n_groups * LANES)
        places[:len(clusters)] = clusters
        self._allocate(n_groups)
        self.places, self.stays = places, stays
        for k in range(n_groups * LANES):
            self._refresh(k)

    cdef void _refresh(self, Py_ssize_t k) noexcept nogil:
        cdef double* cluster = &self.places[k, 0]
        cdef double count = cluster[COUNT]
        cdef double weight = log(count) if count else NEVER if k else log(self.concentration)
        measure(&self.prior, cluster)
        publish(&self.table, k, &self.prior, cluster, &self.gammas[<Py_ssize_t>count], weight)
        if count > 1:
            self.stays[k] = log_peak(&self.prior, count - 1) - cluster[LOG_ROOT]

    cdef inline int _spend(self, double n_rows) except -1 nogil:
        """Count the work of so many rows against one cluster, and let Ctrl-C in now and then."""
        cdef double cells = n_rows * (self.d * self.d + 50) / 16
        return pace_polling(&self.effort, <Py_ssize_t>cells, <PyObject*>self.check)

    cdef Py_ssize_t _open(self) except -1 nogil:
        """A place for a new cluster."""
        cdef Py_ssize_t k = 1
        while k < self.top and self.places[k, COUNT]:
            k += 1
        if k == self.places.shape[0]:
            with gil:
                self._lay_out(np.asarray(self.places), 2 * k)
        self.top = max(self.top, k + 1)
        self.n_clusters += 1
        return k

    cdef void _close(self, Py_ssize_t k) noexcept nogil:
        copy_cluster(&self.prior, &self.places[k, 0], self.prior.empty)
        self._refresh(k)
        self.n_clusters -= 1
        while self.top > 1 and not self.places[self.top - 1, COUNT]:
            self.top -= 1

    cdef int _leave(self, Py_ssize_t i) except -1 nogil:
        cdef Py_ssize_t j, k = self.labels[i]
        cdef double* cluster = &self.places[k, 0]
        self.labels[i] = 0
        self.n_seated -= 1
        if cluster[COUNT] == 1:
            self._close(k)
            return 0
        if not remove_row(&self.prior, cluster, &self.x[i, 0]):
            copy_cluster(&self.prior, &self.trial[0, 0], self.prior.empty)
            for j in range(self.labels.shape[0]):
                if self.labels[j] == k:
                    add_row(&self.prior, &self.trial[0, 0], &self.x[j, 0])
            copy_cluster(&self.prior, cluster, &self.trial[0, 0])
        self._refresh(k)
        return 0

    cdef int _visit(self, Py_ssize_t i, double* log_density) except -1 nogil:
        """Draw a row's cluster and then its gaps, given all the other rows."""
        cdef Table* t = &self.table
        cdef const double* x = &self.given[i, 0]
        cdef Py_ssize_t a, k, own = self.labels[i], n_groups = (self.top + LANES - 1) // LANES
        cdef double count, rest, total, top
        self._spend(2 + n_groups * (1 + t.n_gaps))
        if self.holed:
            find_gaps(t, x)
        if own and (t.n_gaps or self.places[own, COUNT] == 1):
            own = self._leave(i)
        evaluate(t, n_groups, x)
        if own:
            # Most rows stay, so the density without this one comes from the determinant lemma.
            count = self.places[own, COUNT] - 1
            rest = 1 - t.squares[own] * (1 + 1 / (self.prior.weight + count))
            if rest > 1e-6:
                t.logs[own] = self.stays[own] + 0.5 * (self.prior.dof + count) * log(rest)
            else:
                own = self._leave(i)
                evaluate(t, n_groups, x)
        top = exponentiate(t, n_groups, &total)
        if log_density:
            log_density[0] += top + log(total / (self.n_seated + self.concentration))
        k = pick(t, self.top, total, self.stream)
        if own and k == own:
            return 0
        if own:
            self._leave(i)
        if t.n_gaps:
            fill_gaps(t, k, x, self.stream, &self._cells[0])
            for a in range(t.n_gaps):
                self.filled[i, t.gaps[a]] = self._cells[a]
        if not self.places[k, COUNT]:
            k = self._open()
        add_row(&self.prior, &self.places[k, 0], &self.x[i, 0])
        self._refresh(k)
        self.labels[i] = <int>k
        self.n_seated += 1
        return 0

    cdef inline Py_ssize_t _below(self, Py_ssize_t n) noexcept nogil:
        return min(<Py_ssize_t>(random_standard_uniform(self.stream) * n), n - 1)

    cdef Py_ssize_t _gather(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t stop) noexcept nogil:
        """List the other rows of the clusters of rows i and j."""
        cdef Py_ssize_t row, n = 0
        cdef int a = self.labels[i], b = self.labels[j]
        for row in range(stop):
            self.members[n] = row
            n += ((self.labels[row] == a) | (self.labels[row] == b)) & (row != i) & (row != j)
        return n

    cdef double _deal(
        self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t n, double least
    ) except? 1 nogil:
        """Deal n members, in random order, between two trial clusters that begin as rows i and j.

        If i and j are apart now, each row goes where it is. Otherwise it is drawn, and those that
        go with j are marked as ~row. Return the log probability, or any value under ``least``.
        """
        cdef Prior* p = &self.prior
        cdef bint drawn = self.labels[i] == self.labels[j]
        cdef double peaks[2]
        cdef double growths[2]
        cdef double logs[2]
        cdef double total = 0, odds
        cdef double* part
        cdef Py_ssize_t at, other, row, side, likelier
        for side in range(2):
            part = &self.trial[side, 0]
            copy_cluster(p, part, p.empty)
            add_row(p, part, &self.x[j if side else i, 0])
            measure(p, part)
            peaks[side] = log_peak(p, 1)
        for at in range(n):
            self._spend(6)
            other = at + self._below(n - at)
            row, self.members[other] = self.members[other], self.members[at]
            for side in range(2):
                part = &self.trial[side, 0]
                growths[side] = log_growth(p, part, &self.x[row, 0])
                logs[side] = (
                    peaks[side] - part[LOG_ROOT] - (p.dof + part[COUNT] + 1) * growths[side]
                )
            likelier, odds = logs[1] > logs[0], exp(-fabs(logs[1] - logs[0]))
            if drawn:
                side = likelier ^ (random_standard_uniform(self.stream) * (1 + odds) > 1)
            else:
                side = self.labels[row] == self.labels[j]
            total += logs[side] - logs[likelier] - log(1 + odds)
            if total < least:
                break
            part = &self.trial[side, 0]
            add_row(p, part, &self.x[row, 0])
            part[LOG_ROOT] += growths[side]
            peaks[side] = log_peak(p, part[COUNT])
            self.members[at] = ~row if side else row
        return total

    cdef double _split_gain(
        self, const double* a, const double* b, const double* both
    ) noexcept nogil:
        cdef Prior* p = &self.prior
        return log(self.concentration) + log_score(p, a) + log_score(p, b) - log_score(p, both)

    cdef int _split_or_merge(self, Py_ssize_t stop) except -1 nogil:
        """Dahl's sequentially allocated move, for two random rows."""
        cdef Py_ssize_t i = self._below(stop), j = self._below(stop - 1), n, at, row
        j += j >= i
        cdef Py_ssize_t a = self.labels[i], b = self.labels[j]
        cdef double bar = -random_standard_exponential(self.stream)
        cdef double* both = &self.trial[2, 0]
        if a == b:
            n = self._gather(i, j, stop)
            bar += self._deal(i, j, n, -INFINITY)
            if not self._split_gain(&self.trial[0, 0], &self.trial[1, 0], &self.places[a, 0]) > bar:
                return 0
            b = self._open()
            copy_cluster(&self.prior, &self.places[a, 0], &self.trial[0, 0])
            copy_cluster(&self.prior, &self.places[b, 0], &self.trial[1, 0])
            self._refresh(b)
            self.labels[j] = <int>b
            for at in range(n):
                if self.members[at] < 0:
                    self.labels[~self.members[at]] = <int>b
        else:
            self._spend(6 * self.d)
            if not join(&self.prior, both, &self.places[a, 0], &self.places[b, 0]):
                return 0
            # The way back has a probability of at most 1, so most merges fail before a row is read.
            bar += self._split_gain(&self.places[a, 0], &self.places[b, 0], both)
            if not (bar < 0 and self._deal(i, j, self._gather(i, j, stop), bar) > bar):
                return 0
            copy_cluster(&self.prior, &self.places[a, 0], both)
            self._close(b)
            for row in range(stop):
                if self.labels[row] == b:
                    self.labels[row] = <int>a
        self._refresh(a)
        return 0

    cdef void _draw_concentration(self) noexcept nogil:
        # Escobar and West: given η ~ Beta(α + 1, n), α is a mixture of two gammas.
        cdef double first = random_standard_gamma(self.stream, self.concentration + 1)
        cdef double second = random_standard_gamma(self.stream, self.n_seated)
        cdef double rate = self.rate + log(1 + second / first)
        cdef double shape = self.shape + (self.n_clusters - 1)
        shape += random_standard_uniform(self.stream) * (shape + self.n_seated * rate) < shape
        self.concentration = min(
            max(random_standard_gamma(self.stream, shape) / rate, 1e-300), 1e300
        )
        self._refresh(0)

    cdef double _log_joint(self) noexcept nogil:
        cdef double alpha = self.concentration, n = self.n_seated
        cdef double total = self.n_clusters * log(alpha) + lgamma(alpha) - lgamma(alpha + n)
        cdef Py_ssize_t k
        for k in range(1, self.top):
            if self.places[k, COUNT]:
                total += log_score(&self.prior, &self.places[k, 0])
        return total

    def seat(self, Py_ssize_t stop):
        """Seat, in turn, the rows before ``stop`` that are not. Return their log predictive."""
        require(0 <= stop <= self.labels.shape[0], "stop must be among the rows")
        cdef double total = 0
        cdef Py_ssize_t i
        with nogil:
            for i in range(stop):
                if not self.labels[i]:
                    self._visit(i, &total)
        return total

    def sweep(self, double n_moves, double[:, ::1] records not None):
        """Make a sweep for each row of ``records``, with ``n_moves`` splits or merges on average.

        A record has the number of clusters, the concentration and the log joint density.
        The seated rows must be the first ones.
        """
        cdef Py_ssize_t n = self.n_seated, step, i, _
        require(records.shape[1] == 3 and 0 <= n_moves < 1e15, "a record has three values")
        require(n > 0 and np.asarray(self.labels)[:n].all(), "the first rows must be seated")
        with nogil:
            for step in range(records.shape[0]):
                for _ in range(random_poisson(self.stream, n_moves) if n > 1 else 0):
                    self._split_or_merge(n)
                for i in range(n):
                    self._visit(i, NULL)
                if self.shape:
                    self._draw_concentration()
                records[step, 0], records[step, 1] = self.n_clusters, self.concentration
                records[step, 2] = self._log_joint()

    def state(self):
        """The clusters, each row's label among them or -1, and the value in each gap."""
        places = np.asarray(self.places)
        used = places[:, COUNT] > 0
        labels = (np.cumsum(used, dtype=np.intc) - 1)[np.asarray(self.labels)]
        cells = np.asarray(self.x)[np.isnan(self.given)] if self.holed else np.empty(0)
        return places[used], labels, cells

    def sizes(self):
        """How many rows each cluster has."""
        counts = np.asarray(self.places)[:, COUNT]
        return counts[counts > 0]

    def assign(self, labels, cells=None):
        """Take labels and values for the gaps, as ``state`` gives them, and factorize afresh."""
        cdef Py_ssize_t n = self.labels.shape[0], i, k
        labels = np.asarray(labels, np.intc)
        require(labels.shape == (n,) and -1 <= labels.min() <= labels.max() < n, "bad labels")
        if cells is not None and self.holed:
            np.asarray(self.filled)[np.isnan(self.given)] = cells
        used = np.bincount(labels + 1)[1:] > 0
        cdef int[::1] own = np.append(np.cumsum(used), 0).astype(np.intc)[labels]
        cdef double[:, ::1] places = np.tile(self._empty, (used.sum() + 1, 1))
        with nogil:
            for i in range(n):
                if own[i]:
                    self._spend(3)
                    add_row(&self.prior, &places[own[i], 0], &self.x[i, 0])
        k = places.shape[0]
        self._lay_out(np.asarray(places), k)
        self.labels, self.top, self.n_clusters = own, k, k - 1
        self.n_seated = np.count_nonzero(own)

    def become(self, Partition other not None):
        """Take the state of another chain on the same rows."""
        require(
            self.d == other.d and self.holed == other.holed
            and self.labels.shape[0] == other.labels.shape[0],
            "the chains must have the same rows",
        )
        self.concentration = other.concentration
        self._lay_out(np.asarray(other.places)[:other.top], other.top)
        self.labels[:] = other.labels
        self.top, self.n_clusters, self.n_seated = other.top, other.n_clusters, other.n_seated
        if self.holed:
            self.filled[:, :] = other.filled
