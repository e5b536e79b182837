"""BLAS and LAPACK on row-major views, without the GIL, which SciPy's own wrappers hold.

BLAS reads a row-major matrix as its transpose, so each call states the transposed identity.
Triangular and symmetric matrices live in their lower triangle.
"""

from scipy.linalg.cython_blas cimport dgemm, dsyrk, dtrmm, dtrsm
from scipy.linalg.cython_lapack cimport dlauum, dpotrf, dtrtri

from bayescore._native.layout cimport require, row_stride


def multiply(
    const double[:, :] a, const double[:, :] b, double[:, :] out, *,
    bint transpose_a=False, bint transpose_b=False, double alpha=1.0, double beta=0.0,
):
    """out = alpha op(a) op(b) + beta out."""
    cdef int lda = row_stride(a), ldb = row_stride(b), ldc = row_stride(out)
    cdef int m = out.shape[0], n = out.shape[1], k = a.shape[1 - transpose_a]
    cdef char op_a = b"T" if transpose_a else b"N"
    cdef char op_b = b"T" if transpose_b else b"N"
    require(
        a.shape[<int>transpose_a] == m and b.shape[<int>transpose_b] == k
        and b.shape[1 - transpose_b] == n,
        "the shapes of a product do not fit",
    )
    with nogil:
        # out' = alpha op(b)' op(a)' + beta out'
        dgemm(&op_b, &op_a, &n, &m, &k, &alpha, <double*>&b[0, 0], &ldb,
              <double*>&a[0, 0], &lda, &beta, &out[0, 0], &ldc)


def gram(
    const double[:, :] a, double[:, :] out, *,
    bint transpose=False, double alpha=1.0, double beta=0.0,
):
    """The lower triangle of out = alpha op(a) op(a)' + beta out."""
    cdef int lda = row_stride(a), ldc = row_stride(out)
    cdef int n = out.shape[0], k = a.shape[1 - transpose]
    cdef char op = b"N" if transpose else b"T"
    require(out.shape[1] == n and a.shape[<int>transpose] == n, "out must match the Gram matrix")
    with nogil:
        dsyrk("U", &op, &n, &k, &alpha, <double*>&a[0, 0], &lda, &beta, &out[0, 0], &ldc)


def apply_triangle(
    const double[:, :] factor, double[:, :] b, *,
    bint inverse=False, bint transpose=False, bint right=False, double alpha=1.0,
):
    """b = alpha T b, or alpha b T if ``right``, with T the factor, inverted or transposed."""
    cdef int lda = row_stride(factor), ldb = row_stride(b)
    cdef int m = b.shape[1], n = b.shape[0]
    cdef char side = b"L" if right else b"R"
    cdef char op = b"T" if transpose else b"N"
    require(
        factor.shape[0] == factor.shape[1] == b.shape[<int>right],
        "the factor must be square and match the other operand",
    )
    with nogil:
        # b' = alpha b' T', and the factor read as its transpose is upper triangular.
        if inverse:
            dtrsm(&side, "U", &op, "N", &m, &n, &alpha, <double*>&factor[0, 0], &lda,
                  &b[0, 0], &ldb)
        else:
            dtrmm(&side, "U", &op, "N", &m, &n, &alpha, <double*>&factor[0, 0], &lda,
                  &b[0, 0], &ldb)


cdef int _order(const double[:, :] matrix) except -1:
    require(matrix.shape[0] == matrix.shape[1], "the matrix must be square")
    return matrix.shape[0]


def factorize(double[:, :] matrix):
    """Replace a matrix by its Cholesky factor. Return whether it was positive definite."""
    cdef int lda = row_stride(matrix), n = _order(matrix), info = 0
    with nogil:
        dpotrf("U", &n, &matrix[0, 0], &lda, &info)
    return info == 0


def invert_triangle(double[:, :] factor):
    """Replace L by its inverse."""
    cdef int lda = row_stride(factor), n = _order(factor), info = 0
    with nogil:
        dtrtri("U", "N", &n, &factor[0, 0], &lda, &info)
    require(info == 0, "the factor has a zero on its diagonal")


def square_triangle(double[:, :] factor):
    """Replace L by the lower triangle of L' L."""
    cdef int lda = row_stride(factor), n = _order(factor), info = 0
    with nogil:
        dlauum("U", &n, &factor[0, 0], &lda, &info)


def mirror(double[:, :] matrix):
    """Copy the lower triangle onto the upper."""
    cdef Py_ssize_t n = _order(matrix), band, i, j
    with nogil:
        # Bands of a cache line's width, so that each line of the upper part is fetched once.
        for band in range(0, n, 8):
            for j in range(min(band + 8, n)):
                for i in range(max(band, j + 1), min(band + 8, n)):
                    matrix[j, i] = matrix[i, j]
