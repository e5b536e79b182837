# A free or periodic grid's arrays, read in place, and the edges that its couplings weigh.

from bayescore._native.layout cimport require

cdef enum:
    MAX_LABELS = 256

cdef enum:
    # A direction's opposite is direction ^ 2.
    RIGHT = 0
    DOWN = 1
    LEFT = 2
    UP = 3

# Steps count doubles, and are zero where a value is shared. The caller keeps the array alive.
cdef struct Plane:
    const double* values
    Py_ssize_t down, across

cdef struct Edges:
    Py_ssize_t height, width
    Py_ssize_t n_down, n_across  # the edges in a column, and in a row
    Plane vertical, horizontal


cdef inline Plane plane_of(const double[:, :] values, Py_ssize_t height, Py_ssize_t width) except *:
    require(values.shape[0] == height and values.shape[1] == width, "an array has the wrong shape")
    if not (height and width):
        return Plane(&values[0, 0], 0, 0)
    require(
        values.strides[0] % 8 == 0 and values.strides[1] % 8 == 0,
        "strides must be whole numbers of elements",
    )
    return Plane(&values[0, 0], values.strides[0] // 8, values.strides[1] // 8)


cdef inline Edges edges_of(const double[:, :] vertical, const double[:, :] horizontal) except *:
    cdef Edges e
    e.height, e.width = horizontal.shape[0], vertical.shape[1]
    e.n_down, e.n_across = vertical.shape[0], horizontal.shape[1]
    cdef Py_ssize_t cut = e.height - e.n_down
    require(e.height > 0 and e.width > 0, "the grid is empty")
    require(
        e.width - e.n_across == cut and (cut == 1 or cut == 0 and min(e.height, e.width) > 2),
        "the couplings are not those of a free or a periodic grid",
    )
    e.vertical = plane_of(vertical, e.n_down, e.width)
    e.horizontal = plane_of(horizontal, e.height, e.n_across)
    return e


cdef inline Py_ssize_t row_beside(const Edges* e, Py_ssize_t r, int d) noexcept nogil:
    """A free grid wraps round too, by edges of no weight."""
    if d == DOWN:
        return r + 1 if r + 1 < e.height else 0
    return (r if r else e.height) - 1 if d == UP else r


cdef inline Py_ssize_t column_beside(const Edges* e, Py_ssize_t c, int d) noexcept nogil:
    if d == RIGHT:
        return c + 1 if c + 1 < e.width else 0
    return (c if c else e.width) - 1 if d == LEFT else c


cdef inline double coupling(const Edges* e, Py_ssize_t r, Py_ssize_t c, int d) noexcept nogil:
    """Of the edge from a pixel in direction d: zero across a free boundary."""
    if d & 2:
        r, c = row_beside(e, r, d), column_beside(e, c, d)
    if d & 1:
        return _value(&e.vertical, r, c) if r < e.n_down else 0.0
    return _value(&e.horizontal, r, c) if c < e.n_across else 0.0


cdef inline double _value(const Plane* plane, Py_ssize_t r, Py_ssize_t c) noexcept nogil:
    return plane.values[r * plane.down + c * plane.across]
