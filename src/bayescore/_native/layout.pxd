# Checks that the `def` entries make before they enter an unchecked loop.

from libc.limits cimport INT_MAX


cdef inline int require(bint condition, str message) except -1:
    if not condition:
        raise ValueError(message)
    return 0


cdef inline int row_stride(const double[:, :] matrix) except -1:
    """BLAS's leading dimension of a matrix whose rows are contiguous but may lie apart."""
    cdef Py_ssize_t rows = matrix.shape[0], columns = matrix.shape[1]
    cdef Py_ssize_t stride = max(columns, 1)
    if rows > 0 and columns > 1:
        require(matrix.strides[1] == 8, "the rows of a matrix must be contiguous")
    if rows > 1 and columns > 0:
        require(
            matrix.strides[0] % 8 == 0 and matrix.strides[0] >= 8 * columns,
            "the rows of a matrix must be in order and must not overlap",
        )
        stride = matrix.strides[0] // 8
    require(max(stride, rows) <= INT_MAX, "a matrix side exceeds the range of BLAS")
    return <int>stride
