# 1 / (1 + exp(-x)) and log(1 + exp(x)) in each lane. Both are zero below -700.

from bayescore._native.simd cimport vabs, vec, vexp, vlog1p, vmax, vsplat, vwhere_less


cdef inline vec logistic_of(vec x) noexcept nogil:
    cdef vec small = vexp(-vabs(x), -700.0), one = vsplat(1.0)
    return vwhere_less(x, vsplat(0.0), small, one) / (one + small)


cdef inline vec softplus_of(vec x) noexcept nogil:
    return vmax(x, vsplat(0.0)) + vlog1p(vexp(-vabs(x), -700.0))
