"""A log density as the samplers see it: on unconstrained values, whoever computes it."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.pycapsule cimport (
    PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer, PyCapsule_New,
)
from libc.math cimport INFINITY, M_PI, exp, fabs, log, log1p
from libc.string cimport memcpy, memset

from bayescore._native.layout cimport require
from bayescore._native.pacing cimport pace_polling
from bayescore._native.sampling cimport BASE, PARTS, PLAIN, TEMPERED, Evaluator

cdef extern from "Python.h":
    Py_ssize_t _references "Py_REFCNT"(PyObject* item)

cdef extern from "<time.h>" nogil:
    enum: TIME_UTC
    struct timespec:
        long tv_sec, tv_nsec
    int timespec_get(timespec* now, int base)

ctypedef double (*Bare)(int, double*) noexcept nogil
ctypedef double (*Value)(int, double*, void*) noexcept nogil
ctypedef double (*Joint)(int, double*, double*, void*) noexcept nogil
ctypedef void (*Slope)(int, double*, double*, void*) noexcept nogil

cdef enum Kind:
    PYTHON, VECTORIZED, BARE, VALUE, JOINT, SLOPE

# The log of the least and greatest distance from a bound. Past it, users' functions overflow.
cdef double FARTHEST = 660.0

SIGNATURES = {
    "double (int, double *)": BARE,
    "double (int, double *, void *)": VALUE,
    "double (int, double *, double *, void *)": JOINT,
    "void (int, double *, double *, void *)": SLOPE,
}


cdef object _numbers(str name, result, Py_ssize_t count):
    array = np.asarray(result)
    if array.dtype.kind not in "fiu" or array.size != count:
        wanted = "one number" if count == 1 else f"{count} numbers"
        got = f"shape {array.shape}" if array.dtype.kind in "fiu" else f"{result!r:.200}"
        raise ValueError(f"{name} must return {wanted} here; got {got}.")
    return array.reshape(count)


cdef class Function:
    """One thread's handle on a Python callable, or on a C function in a capsule."""

    cdef object source, inputs, outputs
    cdef object owner  # of what a capsule points to
    cdef str name
    cdef Kind kind
    cdef bint paired  # a Python function that returns its gradient too
    cdef Py_ssize_t references  # to the inputs, when the function has kept none
    cdef void* pointer
    cdef void* context
    cdef double[::1] x, result
    cdef object poll
    cdef double last_look  # at the clock
    cdef Py_ssize_t calls_left, effort  # before the next look, and since the last poll

    def __cinit__(
        self, str name, source, Py_ssize_t size, bint vectorized, bint paired, owner=None,
    ):
        require(0 < size < 2**31, "the size is out of range")
        self.name, self.source, self.paired, self.owner = name, source, paired, owner
        self.kind = VECTORIZED if vectorized else PYTHON
        if not callable(source):
            require(PyCapsule_GetName(source) != NULL, "a capsule must name its signature")
            self.kind = SIGNATURES[PyCapsule_GetName(source).decode()]
            self.pointer = PyCapsule_GetPointer(source, PyCapsule_GetName(source))
            self.context = PyCapsule_GetContext(source)
        self.result = self.outputs = np.empty(size + 16)[8:8 + size]
        self._renew()

    cdef int _renew(self) except -1:
        # The margin keeps other threads' writes out of these cache lines.
        cdef Py_ssize_t size = self.result.shape[0]
        self.inputs = np.empty(size) if self.kind == PYTHON else np.empty(size + 16)[8:8 + size]
        self.x = self.inputs
        self.references = _references(<PyObject*>self.inputs)
        return 0

    cdef int _pace(self) except -1 nogil:
        """Let Ctrl-C into a step of many calls. Only the clock knows what a call costs."""
        cdef timespec now
        timespec_get(&now, TIME_UTC)
        cdef double seconds = now.tv_sec + 1e-9 * now.tv_nsec
        cdef double spent = min(fabs(seconds - self.last_look), 1.0)
        # A quick function takes less time than a look does.
        self.last_look, self.calls_left = seconds, 1 if spent > 5e-3 else 64
        return pace_polling(&self.effort, <Py_ssize_t>(4e7 * spent), <PyObject*>self.poll)

    cdef int call(
        self, Py_ssize_t count, const double* points, double* values, double* gradient,
    ) except -1 nogil:
        """Write the values, and one point's gradient if asked. A gradient has no values."""
        cdef int size = self.x.shape[0]
        cdef double* x
        cdef Py_ssize_t i
        if self.kind == VECTORIZED:
            with gil:
                return self._call_python(count, points, values, gradient)
        for i in range(count):
            self.calls_left -= 1
            if self.calls_left <= 0:
                self._pace()
            # A copy, as nothing stops the function from changing it.
            x = &self.x[0]
            memcpy(x, points + i * size, size * sizeof(double))
            if self.kind == PYTHON:
                with gil:
                    self._call_python(1, x, values + i if values else NULL, gradient)
            elif self.kind == SLOPE:
                if gradient:
                    (<Slope>self.pointer)(size, x, gradient, self.context)
            elif self.kind == JOINT:
                self.result[0] = (<Joint>self.pointer)(size, x, gradient, self.context)
            elif self.kind == VALUE:
                self.result[0] = (<Value>self.pointer)(size, x, self.context)
            else:
                self.result[0] = (<Bare>self.pointer)(size, x)
            if self.kind != PYTHON and values:
                values[i] = self.result[0]
        return 0

    cdef int _call_python(
        self, Py_ssize_t count, const double* points, double* values, double* gradient,
    ) except -1:
        cdef Py_ssize_t size = self.x.shape[0]
        cdef const double[::1] found
        PyErr_CheckSignals()
        if self.kind == PYTHON:
            result = slope = self.source(self.inputs)
        else:
            rows = np.frombuffer(bytearray((<const char*>points)[:count * size * 8]))
            result = slope = self.source(rows.reshape(count, size))
        if self.paired:
            if not (isinstance(result, (tuple, list)) and len(result) == 2):
                raise ValueError(f"With gradient=True, {self.name} must return (value, gradient).")
            result, slope = result
        if values and count == 1 and isinstance(result, float):
            values[0] = result
        elif values:
            found = np.ascontiguousarray(_numbers(self.name, result, count), np.float64)
            memcpy(values, &found[0], count * sizeof(double))
        if gradient:
            self.outputs[:] = _numbers("The gradient", slope, size)
            memcpy(gradient, &self.result[0], size * sizeof(double))
        result = slope = None
        if _references(<PyObject*>self.inputs) != self.references:
            self._renew()  # the function kept the array, or a view of it
        return 0


cdef inline double _constrained(
    double z, double low, double high, double* log_slope, double* slope, double* bend,  # out
) noexcept nogil:
    """x(z), with log|dx/dz|, dx/dz and the derivative of that logarithm."""
    cdef double tail
    if low == -INFINITY and high == INFINITY:
        log_slope[0], slope[0], bend[0] = 0.0, 1.0, 0.0
        return z
    if low == -INFINITY or high == INFINITY:
        log_slope[0], slope[0], bend[0] = z, exp(z) if high == INFINITY else -exp(z), 1.0
        return (low if high == INFINITY else high) + slope[0]
    # From the nearer end, where the digits are.
    tail = exp(-fabs(z))
    log_slope[0] = log(high - low) - fabs(z) - 2 * log1p(tail)
    tail /= 1 + tail
    slope[0], bend[0] = (high - low) * tail * (1 - tail), 1 - 2 * tail if z < 0 else 2 * tail - 1
    return low + (high - low) * tail if z < 0 else high - (high - low) * tail


cdef class Density:
    """log prior + log likelihood within bounds, for one thread. The prior may be None.

    Unless ``transform``, points are the user's own values, and the bounds only rule some out.
    """

    cdef Evaluator evaluator
    cdef Function prior, likelihood, gradient, ceiling
    cdef const double[::1] low, high
    cdef double[:, ::1] reference, work
    cdef double[::1] steps, x, values
    cdef Py_ssize_t[::1] inside
    cdef Py_ssize_t size, capacity
    cdef bint bounded, transform, has_reference
    cdef readonly bint exact_gradient

    def __cinit__(
        self, Function prior, Function likelihood not None, Function gradient,
        const double[::1] low not None, const double[::1] high not None, bint transform,
    ):
        self.size = low.shape[0]
        self.exact_gradient = True
        cdef Function part
        for part in (prior, likelihood, gradient):
            if part is not None:
                require(part.x.shape[0] == self.size == high.shape[0], "the sizes must agree")
                self.exact_gradient &= part.kind == JOINT or part.paired
        self.exact_gradient |= gradient is not None
        self.prior, self.likelihood, self.gradient = prior, likelihood, gradient
        self.low, self.high, self.transform = low, high, transform
        self.bounded = np.isfinite([low, high]).any()
        self.work, self.steps = np.empty((5, self.size + 16))[1:], np.full(self.size, 1e-5)
        self.evaluator = Evaluator(_evaluate, <void*>self, self.size, NULL)
        self._reserve(1)

    cdef int _reserve(self, Py_ssize_t count) except -1:
        self.x, self.values = np.empty(count * self.size + 16)[8:], np.empty(count + 16)[8:]
        self.inside, self.capacity = np.empty(count + 16, np.intp)[8:], count
        return 0

    @property
    def capsule(self):
        return PyCapsule_New(&self.evaluator, "bayescore.Evaluator", NULL)

    def set_reference(self, mean, std):
        """Temper towards this Gaussian on the unconstrained values, and not towards the prior."""
        rows = np.array([mean, 1 / std, -np.log(std) - log(2 * M_PI) / 2], np.float64)
        require(rows.shape == (3, self.size), "one mean and one spread a value are needed")
        self.reference, self.has_reference = rows, True

    def set_ceiling(self, Function ceiling not None):
        """A C function that is never below log prior + log likelihood, and is far quicker."""
        require(ceiling.kind == JOINT and ceiling.x.shape[0] == self.size,
                "a ceiling must be a C function of as many values")
        self.ceiling, self.evaluator.ceiling = ceiling, _ceiling

    def set_poll(self, poll):
        """A spare thread sees no signals, so ``poll`` is called now and then, and may raise."""
        self.likelihood.poll = poll

    def set_steps(self, steps):
        """The steps of the central differences that stand in for a missing gradient."""
        np.asarray(self.steps)[:] = steps

    cdef double _place(self, const double* z, double* x) noexcept nogil:
        """Write the user's values, and return the log Jacobian, or -inf if they are not allowed."""
        cdef double total = 0.0, term
        cdef Py_ssize_t j
        for j in range(self.size):
            x[j] = z[j]
            if self.bounded and self.transform:
                x[j] = _constrained(z[j], self.low[j], self.high[j], &term, &self.work[0, j],
                                    &self.work[1, j])
                total += term if self.low[j] < x[j] < self.high[j] else -INFINITY
                if fabs(term) > FARTHEST:
                    total = -INFINITY
            elif not (self.low[j] <= x[j] <= self.high[j] and fabs(x[j]) < INFINITY):
                total = -INFINITY
        return total if total < INFINITY else -INFINITY

    cdef inline double _most(self, const double* z) noexcept nogil:
        cdef double log_jacobian = 0.0
        if self.bounded:
            log_jacobian, z = self._place(z, &self.x[0]), &self.x[0]
        return log_jacobian + (<Joint>self.ceiling.pointer)(
            self.size, <double*>z, NULL, self.ceiling.context
        )

    cdef int _refuse(self, Function part, Py_ssize_t i) except -1:
        # Apart from its caller, which would otherwise take the GIL at every call to tidy up.
        point = np.array(self.x[i * self.size:(i + 1) * self.size]).tolist()
        raise ValueError(
            f"{part.name} returned {self.values[i]} at {point!r:.600}. It must be finite, or -inf "
            "outside the support; bounds= keeps values inside it."
        )

    cdef Py_ssize_t _add(
        self, Function part, Py_ssize_t column, Py_ssize_t count, double* parts, double* gradient,
        bint strict,
    ) except -1 nogil:
        """Add a function's values at the points that are still inside. Return how many remain."""
        cdef Py_ssize_t i, kept = 0
        cdef double value
        cdef double* own
        if count:
            part.call(count, &self.x[0], &self.values[0], gradient)
        for i in range(count):
            value, own = self.values[i], parts + self.inside[i] * PARTS
            if value == INFINITY or (strict and value != value):
                with gil:
                    self._refuse(part, i)
            own[column] += value
            own[PLAIN] += value
            if value > -INFINITY:
                if kept < i:
                    memcpy(&self.x[kept * self.size], &self.x[i * self.size], self.size * 8)
                    self.inside[kept] = self.inside[i]
                kept += 1
        return kept

    cdef int _differences(self, const double* z, double* gradient) except -1 nogil:
        cdef double* moved = &self.work[3, 0]
        cdef double up[PARTS]
        cdef double down[PARTS]
        cdef Py_ssize_t j
        memcpy(moved, z, self.size * sizeof(double))
        for j in range(self.size):
            moved[j] = z[j] + self.steps[j]
            self.run(1, moved, up, NULL, False)
            gradient[j], moved[j] = moved[j], z[j] - self.steps[j]
            self.run(1, moved, down, NULL, False)
            gradient[j] = (
                (up[BASE] - down[BASE] + (up[TEMPERED] - down[TEMPERED])) / (gradient[j] - moved[j])
            )
            moved[j] = z[j]
        return 0

    cdef int run(
        self, Py_ssize_t count, const double* z, double* parts, double* gradient, bint strict,
    ) except -1 nogil:
        cdef Py_ssize_t size = self.size, kept = 0, i, j
        cdef bint own = gradient != NULL and self.exact_gradient and self.gradient is None
        cdef double* other = &self.work[2, 0]
        cdef double* part
        cdef double total, gap
        if count > self.capacity:
            with gil:
                self._reserve(count)
        for i in range(count):
            part = parts + i * PARTS
            part[BASE], part[TEMPERED] = self._place(z + i * size, &self.x[kept * size]), 0.0
            part[PLAIN] = 0.0 if part[BASE] > -INFINITY else -INFINITY
            self.inside[kept] = i
            kept += part[BASE] > -INFINITY
        if self.prior is not None:
            kept = self._add(self.prior, BASE, kept, parts, other if own else NULL, strict)
        kept = self._add(self.likelihood, TEMPERED, kept, parts, gradient if own else NULL, strict)

        if gradient and not kept:
            memset(gradient, 0, size * sizeof(double))
        elif gradient and not self.exact_gradient:
            self._differences(z, gradient)
        elif gradient:
            if not own:
                self.gradient.call(1, &self.x[0], NULL, gradient)
            for j in range(size):
                if own and self.prior is not None:
                    gradient[j] += other[j]
                if self.bounded and self.transform:
                    gradient[j] = gradient[j] * self.work[0, j] + self.work[1, j]

        for i in range(count if self.has_reference else 0):
            part, total = parts + i * PARTS, 0.0
            for j in range(size):
                gap = (z[i * size + j] - self.reference[0, j]) * self.reference[1, j]
                total += self.reference[2, j] - gap * gap / 2
            part[BASE], part[TEMPERED] = total, part[BASE] + part[TEMPERED] - total
        return 0

    def evaluate(self, const double[:, ::1] points not None, bint strict=True):
        """The parts of each point's log density, as the rows of a matrix."""
        require(points.shape[1] == self.size, "the points have the wrong size")
        result = np.empty((points.shape[0], PARTS))
        cdef double[:, ::1] parts = result
        with nogil:
            self.run(points.shape[0], &points[0, 0], &parts[0, 0], NULL, strict)
        return result

    def differentiate(self, const double[::1] point not None):
        """A point's parts, and the gradient of their sum."""
        require(point.shape[0] == self.size, "the point has the wrong size")
        cdef double[::1] parts = np.empty(PARTS), gradient = np.empty(self.size)
        with nogil:
            self.run(1, &point[0], &parts[0], &gradient[0], False)
        return np.asarray(parts), np.asarray(gradient)

    def allows(self, const double[:, ::1] points not None):
        """Which unconstrained points stand for values that are inside the bounds."""
        require(points.shape[1] == self.size, "the points have the wrong size")
        cdef Py_ssize_t i
        return np.isfinite([self._place(&points[i, 0], &self.x[0]) for i in range(len(points))])

    def constrain(self, double[:, ::1] points not None):
        """Turn unconstrained points into the user's values, in place."""
        require(points.shape[1] == self.size, "the points have the wrong size")
        cdef Py_ssize_t i
        with nogil:
            for i in range(points.shape[0] if self.bounded else 0):
                self._place(&points[i, 0], &points[i, 0])


cdef int _evaluate(
    void* owner, Py_ssize_t count, const double* points, double* parts, double* gradient,
    bint strict,
) except -1 nogil:
    return (<Density>owner).run(count, points, parts, gradient, strict)


cdef double _ceiling(void* owner, const double* point) noexcept nogil:
    return (<Density>owner)._most(point)
