# A chain's probabilities, in the layouts that the passes read.

from libc.math cimport log

from bayescore._native.chain_rows cimport LEAST_TRANSITION, Tables, _banded, _width


def _aligned(rows, width):
    """An empty matrix that starts on a cache line."""
    memory = np.empty(rows * width + 8)
    cdef double[::1] cells = memory
    cdef Py_ssize_t skip = -<size_t>&cells[0] % 64 // 8
    return memory[skip:skip + rows * width].reshape(rows, width)


cdef class Chain:
    """Start and transition probabilities, laid out for the passes. Threads may share one."""

    cdef Tables tables
    cdef object buffers  # keeps what `tables` points to alive

    def __cinit__(self, const double[::1] start not None, const double[:, ::1] matrix not None):
        cdef Py_ssize_t states = start.shape[0], width = _width(states), i, j, n_links = 0
        require(0 < states == matrix.shape[0] == matrix.shape[1], "one row a state is needed")
        squares, vectors = _aligned(7 * width, width), _aligned(4, width)
        links = np.empty((states + 1) ** 2, np.intp)
        cdef double[:, :, ::1] square = squares.reshape(7, width, width)
        cdef double[:, ::1] vector = vectors
        cdef Py_ssize_t[::1] graph = links
        cdef double* inward = &square[0, 0, 0]
        cdef double* log_inward = &square[1, 0, 0]
        cdef double* log_outward = &square[2, 0, 0]
        cdef double* forward = &square[3, 0, 0]
        cdef double* log_forward = &square[4, 0, 0]
        cdef double* backward = &square[5, 0, 0]
        cdef double* diagonals = &square[6, 0, 0]
        cdef double value, kept
        for j in range(width):
            if j < states:
                graph[j] = n_links
            for i in range(width):
                value = matrix[i, j] if i < states and j < states else 0.0
                kept = inward[j * width + i] = value if value >= LEAST_TRANSITION else 0.0
                forward[_banded(i, j, width)] = backward[_banded(j, i, width)] = kept
                log_inward[j * width + i] = log_outward[i * width + j] = log(value)
                log_forward[_banded(i, j, width)] = log_inward[j * width + i]
                if width == LANES:
                    diagonals[(i ^ j) * width + j] = kept
                if value:
                    graph[states + 1 + n_links] = i
                    n_links += 1
            vector[0, j] = start[j] if j < states else 1.0
            vector[1, j] = log(start[j] if j < states else 0.0)
            vector[2, j], vector[3, j] = j >= states, log_inward[j * width + j]
        graph[states] = n_links
        self.buffers = vectors, squares, links
        self.tables = Tables(
            states=states, width=width, start=&vector[0, 0], log_start=&vector[1, 0],
            padding=&vector[2, 0], log_stay=&vector[3, 0], forward=forward, log_forward=log_forward,
            backward=backward, diagonals=diagonals, inward=inward, log_inward=log_inward,
            log_outward=log_outward, first_source=&graph[0], sources=&graph[states + 1],
        )

    def first_carry(self):
        """The carry before the first row of a sequence."""
        return self.buffers[0][:2].copy()
