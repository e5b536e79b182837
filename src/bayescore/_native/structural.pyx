"""Kalman passes for one output, and many columns of means that share one covariance.

The transition has two entries a row, ``(T x)[i] = own[i] x[i] + other[i] x[partner[i]]``, so a step
costs O(d²). The output is the sum of the states in ``read``, plus noise.
"""

import numpy as np

from libc.math cimport fabs
from libc.string cimport memcpy

from bayescore._native.layout cimport require


cdef class Passes:
    """Holds the recursions' state between calls, so a sequence can go a block at a time."""

    cdef Py_ssize_t d, c
    cdef double noise
    cdef double[::1] own, other, back, read, variances, pulled, u
    cdef Py_ssize_t[::1] partner
    cdef double[:, ::1] means, covariance, r, N, spare, parts

    def __cinit__(self, transition, partner, read, variances, double noise, means, double start,
                  parts):
        self.means, self.parts = np.array(means, order="C"), np.array(parts, order="C")
        d, c = self.d, self.c = self.means.shape[0], self.means.shape[1]
        each, partner = np.arange(d), np.array(partner, np.intp)
        require(
            d > 0 and c > 0 and transition.shape == (d, d) and self.parts.shape[1] == d
            and partner.shape == read.shape == variances.shape == (d,) and partner.min() >= 0
            and np.array_equal(partner[partner], each),
            "the model's arrays must match",
        )
        self.partner, self.own, self.noise = partner, transition[each, each], noise
        self.other = transition[each, partner] * (partner != each)
        self.back = transition[partner, each] * (partner != each)
        self.read, self.variances = read.copy(), variances.copy()
        self.covariance, self.r, self.N = start * np.eye(d), np.zeros((d, c)), np.zeros((d, d))
        self.spare, self.u = np.empty((d, max(c, d))), np.empty(c)
        self.pulled = np.empty(d)

    cdef void turn(self, double* x, Py_ssize_t width, const double* other) noexcept nogil:
        """x = T x, or with ``back`` its transpose."""
        cdef Py_ssize_t i, k
        cdef double value, a, b
        cdef double* old = &self.spare[0, 0]
        cdef double* mate
        memcpy(old, x, self.d * width * sizeof(double))
        for i in range(self.d):
            a, b, mate = self.own[i], other[i], old + self.partner[i] * width
            for k in range(width):
                value = a * old[i * width + k] + b * mate[k]
                # The start's effect decays, and subnormal numbers are slow.
                x[i * width + k] = 0.0 if fabs(value) < 1e-100 else value

    cdef void turn_both(self, double* x, const double* other) noexcept nogil:
        """x = T x T', exactly symmetric."""
        cdef Py_ssize_t i, k, d = self.d
        cdef double* old = &self.spare[0, 0]
        self.turn(x, d, other)
        memcpy(old, x, d * d * sizeof(double))
        for i in range(d):
            for k in range(i + 1):
                x[i * d + k] = (
                    self.own[k] * old[i * d + k] + other[k] * old[i * d + self.partner[k]]
                )
                x[k * d + i] = x[i * d + k]

    cdef int check(self, const double[:, ::1] errors, const double[:, ::1] gains,
                   double[:, :, ::1] kept) except -1:
        return require(
            errors.shape[1] == self.c and gains.shape[1] == self.d + 1
            and errors.shape[0] == gains.shape[0] == kept.shape[0]
            and kept.shape[1] == self.parts.shape[0] and kept.shape[2] == self.c + 1 + self.d,
            "the rows' arrays must match the model",
        )

    def forward(self, double[:, ::1] errors not None, double[:, ::1] gains not None,
                double[:, :, ::1] kept not None):
        """Turn ``errors`` from values into innovations. A last column of NaN is a missing row.

        ``gains`` gets P z / F and 1 / F, or zeros. For each part w, ``kept`` gets the predicted
        w' means, w' P w and w' P.
        """
        self.check(errors, gains, kept)
        cdef Py_ssize_t d = self.d, c = self.c, t, i, k, j
        cdef double* A = &self.means[0, 0]
        cdef double* P = &self.covariance[0, 0]
        cdef double* M = &self.pulled[0]
        cdef double* e
        cdef double* out
        cdef double F, g
        with nogil:
            for t in range(errors.shape[0]):
                e = &errors[t, 0]
                for j in range(kept.shape[1]):
                    out = &kept[t, j, 0]
                    for k in range(c + 1 + d):
                        out[k] = 0
                    for i in range(d):
                        if self.parts[j, i]:
                            for k in range(c):
                                out[k] += A[i * c + k]
                            for k in range(d):
                                out[c + 1 + k] += P[i * d + k]
                                out[c] += P[i * d + k] * self.parts[j, k]
                if e[c - 1] == e[c - 1]:
                    F = self.noise
                    for i in range(d):
                        M[i] = 0
                    for i in range(d):
                        if self.read[i]:
                            for k in range(c):
                                e[k] -= A[i * c + k]
                            for k in range(d):
                                M[k] += P[i * d + k]
                    for i in range(d):
                        F += self.read[i] * M[i]
                    gains[t, d] = 1 / F
                    for i in range(d):
                        gains[t, i] = g = M[i] * gains[t, d]
                        for k in range(c):
                            A[i * c + k] += g * e[k]
                        for k in range(d):
                            P[i * d + k] -= g * M[k]
                else:
                    for k in range(c):
                        e[k] = 0
                    for k in range(d + 1):
                        gains[t, k] = 0
                self.turn(A, c, &self.other[0])
                self.turn_both(P, &self.other[0])
                for i in range(d):
                    P[i * d + i] += self.variances[i]

    def backward(self, const double[:, ::1] errors not None, const double[:, ::1] gains not None,
                 double[:, :, ::1] kept not None):
        """Smooth the means and variances in ``kept``, with de Jong's r and N.

        Return Σ r² - N for each state's noise, and then the output's: twice the score.
        """
        self.check(errors, gains, kept)
        cdef Py_ssize_t d = self.d, c = self.c, t, i, k, j
        result = np.zeros(d + 1)
        cdef double[::1] score = result
        cdef double* r = &self.r[0, 0]
        cdef double* N = &self.N[0, 0]
        cdef double* u = &self.u[0]
        cdef double* M = &self.pulled[0]
        cdef const double* g
        cdef double* out
        cdef double D, total
        with nogil:
            for t in range(errors.shape[0] - 1, -1, -1):
                for i in range(d):
                    total = -N[i * d + i]
                    for k in range(c):
                        total += r[i * c + k] * r[i * c + k]
                    score[i] += total
                self.turn(r, c, &self.back[0])
                self.turn_both(N, &self.back[0])
                g = &gains[t, 0]
                if g[d]:
                    D, total = g[d], 0
                    for k in range(c):
                        u[k] = errors[t, k] * g[d]
                    for i in range(d):
                        M[i] = 0
                    for i in range(d):
                        for k in range(c):
                            u[k] -= g[i] * r[i * c + k]
                        for k in range(d):
                            M[k] += g[i] * N[i * d + k]
                    for i in range(d):
                        D += g[i] * M[i]
                    for k in range(c):
                        total += u[k] * u[k]
                    score[d] += total - D
                    for i in range(d):
                        if self.read[i]:
                            for k in range(c):
                                r[i * c + k] += u[k]
                            for k in range(d):
                                N[i * d + k] += D * self.read[k] - M[k]
                                N[k * d + i] -= M[k]
                for j in range(kept.shape[1]):
                    out = &kept[t, j, 0]
                    for i in range(d):
                        total = 0
                        for k in range(c):
                            out[k] += out[c + 1 + i] * r[i * c + k]
                        for k in range(d):
                            total += N[i * d + k] * out[c + 1 + k]
                        out[c] -= out[c + 1 + i] * total
        return result
