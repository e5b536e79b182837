"""Runs a flat list of operations on whole arrays, without the GIL.

A Gibbs sweep, a model's log density and its predictive draws are all such lists.
"""

import numpy as np

from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_New, PyCapsule_SetContext
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.math cimport INFINITY, NAN, fabs, floor
from libc.string cimport memcpy, memset

from bayescore._native cimport machine_algebra as algebra
from bayescore._native cimport machine_maps as maps
from bayescore._native.layout cimport require
from bayescore._native.machine_draws cimport choose, draw, polya_gammas
from bayescore._native.machine_maps cimport Array, Instruction, Op, at, curves, pairs, single
from bayescore._native.pacing cimport pace_polling
from bayescore._native.sampling cimport (
    bitgen_t, random_standard_exponential, random_standard_normal, random_standard_uniform,
    stream_of,
)
from bayescore._native.simd cimport LANES
from bayescore._native.sums cimport sum_all

# In the order of Op.
OPERATIONS = """
    add subtract multiply divide weigh power less equal maximum where
    copy sqrt log1p probit log_probit log_gamma digamma floor exp log softplus logistic
    normal uniform gamma poisson binomial polya_gamma positive_normal assign
    categorical take scatter row_sum apply outer cholesky invert
    factor forward backward load store slice enumerate call
""".split()

cdef enum:
    STEPS_OUT = 16
    MOST_TRIALS = 400  # past this, only rounding keeps a point out of its own slice

cdef enum Phase:
    LEFT, RIGHT, SHRINK, DONE

cdef struct Bracket:
    double level, height, left, right, trial
    int steps_left, steps_right
    Phase phase


class NotFinite(ArithmeticError):
    """A value to be assigned was not finite. The argument is the instruction's number."""


cdef inline bint _fits(Array x, Py_ssize_t n) noexcept:
    return x.n == 1 or x.n == n


cdef bint _is_sound(const Instruction* s) noexcept:
    """Whether every access that the instruction makes lies inside its arrays."""
    cdef Py_ssize_t n = s.out.n, m = s.m, k = s.k
    if s.op <= maps.ASSIGN:
        return _fits(s.a, n) and _fits(s.b, n) and _fits(s.c, n)
    if s.op == maps.TAKE or s.op == maps.SCATTER:
        return s.b.n == n if s.op == maps.TAKE else _fits(s.a, s.b.n)
    if s.op == maps.FACTOR:
        return s.a.n == s.c.n == n
    if s.op == maps.FORWARD or s.op == maps.BACKWARD:
        return s.a.n == s.c.n and s.d.n == n == m
    if s.op == maps.LOAD or s.op == maps.STORE or s.op == maps.CALL:
        return True
    if not k:
        return False
    if s.op == maps.CATEGORICAL:
        return _fits(s.b, n)
    if s.op == maps.ROW_SUM:
        return s.a.n == n * k
    if s.op == maps.CHOLESKY or s.op == maps.INVERT:
        return s.a.n == n
    if s.op == maps.SLICE:
        return s.a.n * k == n == s.b.n and _fits(s.c, k * k)
    if s.op == maps.ENUMERATE:
        return s.a.n * k == n and s.b.n % n == 0
    if s.op == maps.APPLY:
        return m > 0 and s.c.n == n // m * k and _fits(s.b, n // m)
    n = s.b.n // max(m, 1)
    return m > 0 and n > 0 and s.c.n == n * k and s.out.n % (m * k) == 0 and (
        _fits(s.a, n) and _fits(s.d, n)
    )


cdef class Machine:
    """One thread's program. An instruction is (operation, out, operands, m, k).

    Those from ``split`` on make up the tail, which runs only when a row of results is due.
    "slice" and "enumerate" repeat the m instructions that follow them.
    """

    cdef Instruction* code
    cdef Py_ssize_t length, split, reads, writes, effort
    cdef list kept, callbacks
    cdef object poll
    cdef bitgen_t* stream
    cdef const double* source
    cdef double* sink
    cdef bint random

    def __cinit__(self, list instructions not None, Py_ssize_t split, callbacks=()):
        cdef Instruction* s
        cdef Py_ssize_t i, end = 0
        self.length, self.split, self.callbacks = len(instructions), split, list(callbacks)
        require(0 <= split <= self.length, "the tail must lie inside the program")
        self.kept, nothing, tables = [], np.zeros(1), {}
        self.code = <Instruction*>self._room(self.length * sizeof(Instruction) // 8)
        for i, (name, out, operands, m, k) in enumerate(instructions):
            s = self.code + i
            s.op, s.m, s.k = <Op><int>OPERATIONS.index(name), m, k
            s.out = self._array(out, s.op != maps.STORE)
            a, b, c, d = list(operands) + [nothing] * (4 - len(operands))
            s.a, s.b = self._array(a, False), self._array(b, s.op >= maps.SLICE)
            s.c, s.d = self._array(c, False), self._array(d, False)
            require(0 <= s.m < 2**31 and 0 <= s.k < 2**31, "a side is out of range")
            if maps.FACTOR <= s.op <= maps.BACKWARD:
                self._read_pattern(s, b, c)
            require(_is_sound(s), f"the arrays of {name} do not fit")
            if s.op == maps.SLICE or s.op == maps.ENUMERATE:
                require(end <= i and i + s.m < (split if i < split else self.length),
                        "a loop must hold no other, and end inside its part of the program")
                end = i + s.m + 1
                s.work = self._room(s.out.n + s.a.n * (sizeof(Bracket) // 8 + 1)
                                    + (s.a.n + LANES) * (s.b.n // s.out.n))
            elif (s.op == maps.TAKE or s.op == maps.SCATTER) and not b.flags.writeable:
                self._read_places(s, tables)
            elif s.op == maps.OUTER:
                s.work = self._room(algebra.BATCH * s.m)
            elif s.op == maps.LOAD:
                self.reads = max(self.reads, s.k + s.out.n)
            elif s.op == maps.STORE:
                self.writes = max(self.writes, s.k + s.out.n)
            elif s.op == maps.CALL:
                require(s.k < len(self.callbacks), "a callback is missing")
            self.random |= maps.NORMAL <= s.op <= maps.CATEGORICAL or s.op >= maps.SLICE

    cdef Array _array(self, array, bint written) except *:
        cdef const double[::1] view = array
        require(array is not None and 0 < view.shape[0] < 2**31, "an array's size is out of range")
        require(not written or array.flags.writeable, "an output is read-only")
        self.kept.append(view)
        return Array(<double*>&view[0], view.shape[0])

    cdef double* _room(self, Py_ssize_t size) except NULL:
        # The margins keep other threads' writes out of these cache lines.
        return self._array(np.zeros(size + 16), True).p + 8

    cdef int _read_places(self, Instruction* s, dict tables) except -1:
        """Check a constant index once. ``tables`` has those of earlier instructions."""
        cdef Py_ssize_t count = s.a.n if s.op == maps.TAKE else s.out.n, least = 0, i
        cdef int* places
        key = <size_t>s.b.p, s.b.n, count
        if key not in tables:
            places = <int*>self._room(s.b.n // 2 + 1)
            for i in range(s.b.n):
                places[i] = algebra.place(s.b.p[i], count)
                least = min(least, places[i])
            tables[key] = <size_t>places, least
        address, least = tables[key]
        if s.op == maps.SCATTER or least == 0:
            s.places = <int*><size_t>address
        return 0

    cdef int _read_pattern(self, Instruction* s, starts, columns) except -1:
        starts, columns = starts.astype(np.intp), columns.astype(np.intp)
        rows = np.arange(len(starts) - 1)
        require(
            starts[0] == 0 and starts[len(rows)] == len(columns) and (np.diff(starts) > 0).all()
            and (columns[starts[1:] - 1] == rows).all() and columns.min() >= 0
            and (columns <= np.repeat(rows, np.diff(starts))).all(),
            "a pattern must be a lower triangle whose rows end at the diagonal",
        )
        s.m, s.work = len(rows), self._room(len(rows))
        s.starts = <Py_ssize_t*>self._array(starts.view(np.float64), False).p
        s.columns = <Py_ssize_t*>self._array(columns.view(np.float64), False).p
        return 0

    cdef int _fail(self, const Instruction* s) except -1:
        raise NotFinite(s - self.code)

    cdef int _call(self, Py_ssize_t number) except -1:
        self.callbacks[number]()
        return 0

    cdef int execute(self, const Instruction* s, Py_ssize_t count) except -1 nogil:
        cdef const Instruction* end = s + count
        cdef Py_ssize_t i
        while s < end:
            if s.op == maps.SLICE or s.op == maps.ENUMERATE:
                for i in range(s.k):
                    if s.op == maps.SLICE:
                        self._slice(s, i)
                    else:
                        self._enumerate(s, i)
                s += s.m
            elif s.op == maps.ASSIGN:
                for i in range(s.out.n):
                    if not fabs(at(s.a, i)) < INFINITY:
                        with gil:
                            self._fail(s)
                    s.out.p[i] = at(s.a, i)
            elif s.op == maps.LOAD:
                memcpy(s.out.p, self.source + s.k, s.out.n * sizeof(double))
            elif s.op == maps.STORE:
                if self.sink:
                    memcpy(self.sink + s.k, s.out.p, s.out.n * sizeof(double))
            elif s.op == maps.CALL:
                with gil:
                    self._call(s.k)
            else:
                _compute(s, self.stream)
                self.effort += 1 + (s.out.n + s.a.n + s.b.n) // 16
            s += 1
        return 0

    cdef inline int _repeat(self, const Instruction* s) except -1 nogil:
        """Run a loop's body. Only loops poll: a log density has none, and could not raise."""
        self.execute(s + 1, s.m)
        return pace_polling(&self.effort, 0, <PyObject*>self.poll)

    cdef int _slice(self, const Instruction* s, Py_ssize_t axis) except -1 nogil:
        """Move each row of out along one direction, by Neal's stepping out and shrinking.

        a is each row's log density, b the brackets' widths, c the directions (or one number for
        the axes) and d how fast the widths adapt. The rows' searches share each evaluation.
        """
        cdef Py_ssize_t rows = s.a.n, k = s.k, active = rows, i, j, trials
        cdef double* origin = s.work
        cdef Bracket* b
        cdef double width
        if not axis:
            self._repeat(s)
        memcpy(origin, s.out.p, s.out.n * sizeof(double))
        for i in range(rows):
            b, width = <Bracket*>(origin + s.out.n) + i, s.b.p[i * k + axis]
            if not axis:
                b.height = s.a.p[i] if s.a.p[i] < INFINITY else -INFINITY
            b.level = b.height - random_standard_exponential(self.stream)
            b.left = -width * random_standard_uniform(self.stream)
            b.steps_left = <int>floor(STEPS_OUT * random_standard_uniform(self.stream))
            b.right, b.steps_right, b.phase = b.left + width, STEPS_OUT - 1 - b.steps_left, LEFT
            _propose(b, self.stream)
        for trials in range(MOST_TRIALS + 1):
            for i in range(rows):
                b = <Bracket*>(origin + s.out.n) + i
                if trials == MOST_TRIALS and b.phase != DONE:
                    b.trial = 0.0
                if s.c.n == 1:
                    s.out.p[i * k + axis] = origin[i * k + axis] + b.trial
                for j in range(k if s.c.n > 1 else 0):
                    s.out.p[i * k + j] = origin[i * k + j] + b.trial * s.c.p[axis * k + j]
            if trials == MOST_TRIALS:
                break
            self._repeat(s)
            for i in range(rows):
                b, width = <Bracket*>(origin + s.out.n) + i, s.b.p[i * k + axis]
                if b.phase == DONE:
                    continue
                if _judge(b, s.a.p[i], width):
                    width += s.d.p[0] * (3 * fabs(b.trial) - width)
                    s.b.p[i * k + axis], active = min(max(width, 1e-200), 1e100), active - 1
                else:
                    _propose(b, self.stream)
            if not active:
                break
        return 0

    cdef int _enumerate(self, const Instruction* s, Py_ssize_t column) except -1 nogil:
        """Draw one column of out, where a is each row's log density. b gets the probabilities."""
        cdef Py_ssize_t rows = s.a.n, n_values = s.b.n // s.out.n, k = s.k, i, value
        cdef Py_ssize_t padded = (rows + LANES - 1) // LANES * LANES
        cdef double* logs = s.work
        cdef double* chances
        for value in range(n_values):
            for i in range(rows):
                s.out.p[i * k + column] = value
            self._repeat(s)
            memcpy(logs + value * padded, s.a.p, rows * sizeof(double))
        maps.normalize(logs, padded, n_values)
        for i in range(rows):
            chances = s.b.p + (i * k + column) * n_values
            for value in range(n_values):
                chances[value] = logs[value * padded + i]
            if not chances[0] >= 0:
                with gil:
                    self._fail(s)
            s.out.p[i * k + column] = choose(self.stream, chances, n_values, 1.0)
        return 0

    def run(
        self, generator, Py_ssize_t first=0, Py_ssize_t stop=1, Py_ssize_t thin=1,
        const double[:, ::1] source=None, double[:, ::1] sink=None, poll=None,
    ):
        """Take steps first to stop. Each ``thin`` of them have a row of source and of sink.

        One step can be long, so its searches call ``poll`` now and then, which may raise.
        """
        cdef Py_ssize_t step, rows
        require(0 <= first <= stop and thin > 0, "the steps are out of range")
        rows = stop // thin + (stop % thin > 0)
        require(not self.reads or (source is not None and source.shape[0] >= rows
                                   and source.shape[1] >= self.reads), "the source is too small")
        require(sink is None or (sink.shape[0] >= rows and sink.shape[1] >= self.writes),
                "the sink is too small")
        self.poll, self.effort = poll, 0
        self.stream = stream_of(generator) if self.random else NULL
        cdef const double* inputs = &source[0, 0] if self.reads else NULL
        cdef double* outputs = NULL if sink is None else &sink[0, 0]
        with nogil:
            for step in range(first, stop):
                self.source = inputs + step // thin * source.shape[1] if inputs else NULL
                self.sink = outputs + step // thin * sink.shape[1] if outputs else NULL
                self.execute(self.code, self.split)
                if outputs and (step + 1) % thin == 0:
                    self.execute(self.code + self.split, self.length - self.split)

    @property
    def capsule(self):
        """A C log density, which keeps the machine alive. The last instruction before the tail
        gives its value, and the tail stores its gradient."""
        require(self.split > 0 and not self.random, "a log density must be a plain function")
        capsule = PyCapsule_New(
            <void*>_density, "double (int, double *, double *, void *)", _release,
        )
        PyCapsule_SetContext(capsule, <void*>self)
        Py_INCREF(self)
        return capsule

    cdef double density(self, int size, const double* x, double* gradient) noexcept nogil:
        cdef double value
        if size < self.reads or size < self.writes:
            return NAN
        self.source, self.sink = x, gradient
        self.execute(self.code, self.split)
        value = self.code[self.split - 1].out.p[0]
        if gradient:
            memset(gradient, 0, size * sizeof(double))
            self.execute(self.code + self.split, self.length - self.split)
        return value if fabs(value) < INFINITY else -INFINITY


cdef void _release(object capsule) noexcept:
    Py_DECREF(<object>PyCapsule_GetContext(capsule))


cdef double _density(int size, double* x, double* gradient, void* machine) noexcept nogil:
    return (<Machine>machine).density(size, x, gradient)


cdef inline void _propose(Bracket* b, bitgen_t* stream) noexcept nogil:
    if b.phase == LEFT and not b.steps_left:
        b.phase = RIGHT
    if b.phase == RIGHT and not b.steps_right:
        b.phase = SHRINK
    b.trial = b.left if b.phase == LEFT else b.right
    if b.phase == SHRINK:
        b.trial = b.left + (b.right - b.left) * random_standard_uniform(stream)


cdef inline bint _judge(Bracket* b, double height, double width) noexcept nogil:
    """Move the bracket for the trial's log density. Return whether the trial is the draw."""
    cdef bint inside = height >= b.level and fabs(height) < INFINITY
    if b.phase == LEFT:
        b.left, b.steps_left = b.left - inside * width, inside * (b.steps_left - 1)
    elif b.phase == RIGHT:
        b.right, b.steps_right = b.right + inside * width, inside * (b.steps_right - 1)
    elif inside:
        b.height, b.phase = height, DONE
    elif b.trial < 0:
        b.left = b.trial
    else:
        b.right = b.trial
    return b.phase == DONE


cdef void _compute(const Instruction* s, bitgen_t* stream) noexcept nogil:
    cdef Py_ssize_t i, j, n = s.out.n, k = s.k
    cdef double* out = s.out.p
    if s.op == maps.ADD:
        pairs(maps.ADD, s)
    elif s.op == maps.SUBTRACT:
        pairs(maps.SUBTRACT, s)
    elif s.op == maps.MULTIPLY:
        pairs(maps.MULTIPLY, s)
    elif s.op == maps.DIVIDE:
        pairs(maps.DIVIDE, s)
    elif s.op == maps.WEIGH:
        pairs(maps.WEIGH, s)
    elif s.op < maps.WHERE:
        pairs(s.op, s)
    elif s.op == maps.WHERE:
        for i in range(n):
            out[i] = at(s.b, i) if at(s.a, i) else at(s.c, i)
    elif s.op == maps.COPY:
        maps.copy(s)
    elif s.op < maps.EXP or (s.op < maps.NORMAL and s.a.n < n):
        for i in range(n):
            out[i] = single(s.op, at(s.a, i))
    elif s.op < maps.NORMAL:
        curves(s.op, s.a.p, out, n)
    elif s.op == maps.NORMAL:
        for i in range(n):
            out[i] = random_standard_normal(stream)
    elif s.op == maps.POLYA_GAMMA:
        polya_gammas(s, stream)
    elif s.op < maps.ASSIGN:
        for i in range(n):
            out[i] = draw(s.op, stream, at(s.a, i), at(s.b, i))
    elif s.op == maps.CATEGORICAL:
        for i in range(n):
            j = algebra.place(at(s.b, i), s.a.n // k)
            out[i] = NAN
            if j >= 0:
                out[i] = choose(stream, s.a.p + j * k, k, sum_all(s.a.p + j * k, k))
    elif s.op == maps.TAKE:
        algebra.take(s)
    elif s.op == maps.SCATTER:
        algebra.scatter(s)
    elif s.op == maps.ROW_SUM:
        for i in range(n):
            out[i] = sum_all(s.a.p + i * k, k)
    elif s.op == maps.APPLY:
        algebra.apply(s)
    elif s.op == maps.OUTER:
        algebra.outer(s)
    elif s.op == maps.CHOLESKY:
        for i in range(n // (k * k)):
            algebra.cholesky(s.a.p + i * k * k, out + i * k * k, k)
    elif s.op == maps.INVERT:
        for i in range(n // (k * k)):
            algebra.invert(s.a.p + i * k * k, out + i * k * k, k)
    elif s.op == maps.FACTOR:
        algebra.factor(s)
    elif s.op == maps.FORWARD:
        algebra.forward(s)
    else:
        algebra.backward(s)
