# `vec` is declared a double so that Cython allows arithmetic on it. In C it is a vector:
# assign scalars to it through vsplat, and return it only from these primitives.

cdef extern from "simd.h" nogil:
    enum: LANES, ALL_LANES
    ctypedef double vec

    vec vload(const double* p)
    void vstore(double* p, vec v)
    void vaccumulate(double* p, vec v)
    vec vsplat(double x)
    vec vwhere_less(vec x, vec y, vec a, vec b)
    vec vmax(vec a, vec b)
    vec vmin(vec a, vec b)
    vec vsqrt(vec a)
    vec vabs(vec a)
    double vsum(vec a)
    double vlargest(vec a)
    vec vlane(vec a, int i)
    vec vgather(const double* table, vec index)
    int vless(vec a, vec b)
    vec vexp(vec x, double floor)
    void vexp_each(vec* x, int n, double floor)
    void vexp_ratio(vec x, vec* above, vec* below)
    vec vlog(vec x)
    vec vlog1p(vec x)
    vec vfraction(vec x)
    vec vsinpi(vec x)
