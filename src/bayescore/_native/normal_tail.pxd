# The far left tail of the standard normal, where erfc underflows.

cdef inline double mills_ratio(double x) noexcept nogil:
    """Φ(x) / φ(x) for x < -25, by its asymptotic series."""
    cdef double r = 1 / (x * x)
    return -(1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r))))) / x
