"""Items of named features, as the rows of a sparse matrix."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport isfinite


cdef class Encoder:
    """Numbers features by ``vocabulary``. New ones are added if it may ``grow``, else dropped.

    Plain dicts of strings and numbers are read here. ``flatten`` gives the names and values of
    any other item, and ``refuse(name, value)`` raises for a value that is not finite.
    """

    cdef dict vocabulary
    cdef object flatten, refuse
    cdef bint grow
    cdef list first
    cdef int[::1] columns
    cdef double[::1] values
    cdef Py_ssize_t size

    def __cinit__(self, dict vocabulary not None, bint grow, flatten, refuse):
        self.vocabulary, self.grow, self.flatten, self.refuse = vocabulary, grow, flatten, refuse
        self.first, self.columns, self.values = [0], np.empty(64, np.intc), np.empty(64)

    @property
    def n_rows(self):
        return len(self.first) - 1

    def arrays(self):
        """The values, their columns, and where each row starts."""
        return (
            np.array(self.values[:self.size]),
            np.array(self.columns[:self.size]),
            np.array(self.first, np.intc if self.size < 2**31 else np.intp),
        )

    def extend(self, sequence):
        """Add a row for each item."""
        for item in sequence:
            if type(item) is dict:
                for key, value in (<dict>item).items():
                    if type(key) is not str:
                        self._add_other({key: value})
                    elif type(value) is str:
                        self._add(<str>key + ":" + <str>value, 1.0)
                    elif type(value) is float or type(value) is bool or type(value) is int:
                        self._add(key, value)
                    else:
                        self._add_other({key: value})
            elif type(item) is list:
                for key in item:
                    if type(key) is str:
                        self._add(key, 1.0)
                    else:
                        self._add_other([key])
            else:
                self._add_other(item)
            self.first.append(self.size)
            PyErr_CheckSignals()

    cdef int _add_other(self, item) except -1:
        for name, value in self.flatten(item):
            self._add(name, value)
        return 0

    cdef int _add(self, name, double value) except -1:
        if not isfinite(value):
            self.refuse(name, value)
        found = self.vocabulary.get(name)
        if found is None:
            if not self.grow:
                return 0
            self.vocabulary[name] = found = len(self.vocabulary)
        cdef int column = found
        if not 0 <= column < len(self.vocabulary):
            raise ValueError("the vocabulary must number its features from 0")
        if self.size == self.columns.shape[0]:
            self.values = np.resize(self.values, 2 * self.size)
            self.columns = np.resize(self.columns, 2 * self.size)
        self.columns[self.size], self.values[self.size] = column, value
        self.size += 1
        return 0
