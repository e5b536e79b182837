# Lets Ctrl-C into a long loop that runs without the GIL.

from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject


cdef inline bint is_due(Py_ssize_t* done, Py_ssize_t cells) noexcept nogil:
    """Count work in table cells. True after every few tens of milliseconds' worth."""
    done[0] += cells + 8
    if done[0] < 1 << 21:
        return False
    done[0] = 0
    return True


cdef inline int pace(Py_ssize_t* done, Py_ssize_t cells) except -1 nogil:
    if is_due(done, cells):
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline int pace_polling(Py_ssize_t* done, Py_ssize_t cells, PyObject* poll) except -1 nogil:
    """A spare thread sees no signals, so ``poll``, unless it is None, raises to stop it."""
    if is_due(done, cells):
        with gil:
            PyErr_CheckSignals()
            if <object>poll is not None:
                (<object>poll)()
    return 0
