"""BLAS and LAPACK on row-major views, without the GIL, which SciPy's own wrappers hold.

BLAS reads a row-major matrix as its transpose, so each call states the transposed identity.
Triangular and symmetric matrices live in their lower triangle.
"""

from scipy.linalg.cython_blas cimport dgemm, dsyrk, dtrmm, dtrsm, dtrsv
from scipy.linalg.cython_lapack cimport dlauum, dpotrf, dtrtri

from bayescore._native.layout cimport require, row_stride
from bayescore._native.simd cimport LANES, vec, vload, vstore

cdef enum:
    LEAF = 16  # the order of triangle that is solved by plain substitution
    STRIP = 16  # right-hand sides that it takes at a time: at least four vectors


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


cdef void _substitute(
    const double* factor, Py_ssize_t lda, int order, bint transpose, const double* reciprocals,
    double* b, Py_ssize_t ldb,
) noexcept nogil:
    """b = L⁻¹ b, or L⁻ᵀ b, for STRIP columns."""
    cdef vec row[4]
    cdef double entry
    cdef Py_ssize_t across = 1, down = lda, _part, i, j, q
    if transpose:
        # Read backwards, L' is lower triangular too.
        factor += (order - 1) * (lda + 1)
        b += (order - 1) * ldb
        across, down, ldb = -lda, -1, -ldb
    for _part in range(STRIP // (4 * LANES)):
        for i in range(order):
            for q in range(4):
                row[q] = vload(b + i * ldb + q * LANES)
            for j in range(i):
                entry = factor[i * down + j * across]
                for q in range(4):
                    row[q] = row[q] - vload(b + j * ldb + q * LANES) * entry
            entry = reciprocals[order - 1 - i if transpose else i]
            for q in range(4):
                vstore(b + i * ldb + q * LANES, row[q] * entry)
        b += 4 * LANES


cdef void _solve_leaf(
    const double* factor, Py_ssize_t lda, int order, bint transpose, bint right,
    double* b, Py_ssize_t ldb, Py_ssize_t count,
) noexcept nogil:
    cdef double reciprocals[LEAF]
    cdef double strip[LEAF * STRIP]
    cdef Py_ssize_t along = 1 if right else ldb, apart = ldb if right else 1, first = 0, i, j
    for i in range(order):
        reciprocals[i] = 1.0 / factor[i * (lda + 1)]
    while first < count:
        if not right and first + STRIP <= count:
            _substitute(factor, lda, order, transpose, reciprocals, b + first, ldb)
        else:
            for j in range(STRIP):
                for i in range(order):
                    strip[i * STRIP + j] = b[i * along + min(first + j, count - 1) * apart]
            _substitute(factor, lda, order, transpose != right, reciprocals, strip, STRIP)
            for j in range(min(<Py_ssize_t>STRIP, count - first)):
                for i in range(order):
                    b[i * along + (first + j) * apart] = strip[i * STRIP + j]
        first += STRIP


cdef void _solve(
    double* factor, int lda, int order, bint transpose, bint right, double* b, int ldb, int count,
) noexcept nogil:
    """Substitution by halves, which leaves nearly all the work to matrix products.

    OpenBLAS's own solve has no code for AVX-512, and runs at a third of their rate there.
    """
    if order <= LEAF:
        _solve_leaf(factor, lda, order, transpose, right, b, ldb, count)
        return
    cdef int half = (order // 2 + LEAF - 1) // LEAF * LEAF
    cdef double* corner = factor + <Py_ssize_t>half * lda
    cdef int sizes[2]
    cdef double* triangles[2]
    cdef double* parts[2]
    sizes[0], triangles[0], parts[0] = half, factor, b
    sizes[1], triangles[1] = order - half, corner + half
    parts[1] = b + <Py_ssize_t>half * (1 if right else ldb)
    cdef int early = transpose != right, late = 1 - early
    cdef char op = b"T" if transpose else b"N"
    cdef double one = 1.0, minus_one = -1.0
    _solve(triangles[early], lda, sizes[early], transpose, right, parts[early], ldb, count)
    if right:  # late' -= op(corner)' early'
        dgemm(&op, "N", &sizes[late], &count, &sizes[early], &minus_one, corner, &lda,
              parts[early], &ldb, &one, parts[late], &ldb)
    else:  # late' -= early' op(corner)'
        dgemm("N", &op, &count, &sizes[late], &sizes[early], &minus_one, parts[early], &ldb,
              corner, &lda, &one, parts[late], &ldb)
    _solve(triangles[late], lda, sizes[late], transpose, right, parts[late], ldb, count)


def apply_triangle(
    const double[:, :] factor, double[:, :] b, *,
    bint inverse=False, bint transpose=False, bint right=False, double alpha=1.0,
):
    """b = alpha T b, or alpha b T if ``right``, with T the factor, inverted or transposed."""
    cdef int lda = row_stride(factor), ldb = row_stride(b)
    cdef int m = b.shape[1], n = b.shape[0], count = n if right else m
    cdef char side = b"L" if right else b"R"
    cdef char op = b"T" if transpose else b"N"
    cdef char flipped = b"N" if transpose else b"T"
    require(
        factor.shape[0] == factor.shape[1] == b.shape[<int>right],
        "the factor must be square and match the other operand",
    )
    with nogil:
        # b' = alpha b' T', and the factor read as its transpose is upper triangular.
        if not inverse:
            dtrmm(&side, "U", &op, "N", &m, &n, &alpha, <double*>&factor[0, 0], &lda,
                  &b[0, 0], &ldb)
        elif alpha == 1.0 and count == 1 and not right:
            # Unlike dtrsm, this does not copy the factor first.
            dtrsv("U", &flipped, "N", &n, <double*>&factor[0, 0], &lda, &b[0, 0], &ldb)
        elif alpha == 1.0 and count >= STRIP:
            _solve(<double*>&factor[0, 0], lda, factor.shape[0], transpose, right,
                   &b[0, 0], ldb, count)
        else:
            dtrsm(&side, "U", &op, "N", &m, &n, &alpha, <double*>&factor[0, 0], &lda,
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
