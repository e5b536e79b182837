"""The words that strings share. Rows hold their strings as ``_core/text.py`` packs them."""

import numpy as np

from libc.math cimport pow
from libc.stdint cimport uint32_t, uint64_t
from scipy.linalg.cython_blas cimport dgemm

from bayescore._native.layout cimport require, row_stride

cdef enum:
    BYTES = 6  # to a number
    BLAS_GAIN = 24  # multiply-adds of a matrix product that cost as much as one scattered one

cdef uint64_t MIXER = 0x9E3779B97F4A7C15ULL


cdef Py_ssize_t _total_bytes(const double[:, ::1] rows, Py_ssize_t column) except -1:
    cdef Py_ssize_t total = 0, width = rows.shape[1], i
    cdef double place, size
    require(0 <= column < width, "the column is out of range")
    for i in range(rows.shape[0]):
        place = rows[i, column]
        size = rows[i, <Py_ssize_t>place] if column < place < width else -1
        require(
            0 <= size <= BYTES * (width - 1 - place),
            "A Spectrum kernel was given numbers where it needs strings. Let the model choose "
            "its points from the rows of X.",
        )
        total += <Py_ssize_t>size
    return total


cdef Py_ssize_t _unpack(const double* row, Py_ssize_t column, uint32_t* out) noexcept nogil:
    """Write one number for each character, its UTF-8 bytes, and return how many."""
    cdef const double* cell = row + <Py_ssize_t>row[column]
    cdef Py_ssize_t left = <Py_ssize_t>cell[0], count = 0, _
    cdef uint64_t packed
    cdef uint32_t byte
    while left > 0:
        cell += 1
        packed = <uint64_t>cell[0] if 0 <= cell[0] < 2.0 ** 48 else 0
        for _ in range(min(left, BYTES)):
            byte, packed = packed & 255, packed >> 8
            if byte & 0xC0 == 0x80 and count:
                out[count - 1] = out[count - 1] << 8 | byte
            else:
                out[count] = byte
                count += 1
        left -= BYTES
    return count


cdef double _alphabet_bound(const uint32_t* text, Py_ssize_t size) noexcept nogil:
    cdef unsigned char[128] seen
    cdef Py_ssize_t others = 0, i
    for i in range(128):
        seen[i] = 0
    for i in range(size):
        seen[text[i] & 127] = 1
        others += text[i] > 127
    for i in range(128):
        others += seen[i]
    return others


cdef inline bint _same(const uint32_t* a, const uint32_t* b, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        if a[i] != b[i]:
            return False
    return True


cdef class Words:
    """How often each word of ``length`` characters occurs in each row of ``a`` and of ``b``.

    A shorter string is one word. The counts are a sparse matrix by rows, those of ``a`` first.
    """

    cdef Py_ssize_t[::1] starts, words
    cdef double[::1] counts
    cdef Py_ssize_t n_a, n_b, n_words

    def __cinit__(
        self, const double[:, ::1] a not None, const double[:, ::1] b not None, Py_ssize_t column,
        Py_ssize_t length,
    ):
        require(length > 0, "a word needs a character")
        self.n_a, self.n_b = a.shape[0], b.shape[0]
        cdef Py_ssize_t n = self.n_a + self.n_b, i
        cdef Py_ssize_t room = _total_bytes(a, column) + _total_bytes(b, column) + n + 1
        cdef uint32_t[::1] text = np.empty(room, np.uint32)
        cdef Py_ssize_t[::1] ends = np.zeros(n + 1, np.intp)
        cdef const double* row
        cdef double possible
        with nogil:
            for i in range(n):
                row = &a[i, 0] if i < self.n_a else &b[i - self.n_a, 0]
                ends[i + 1] = ends[i] + _unpack(row, column, &text[ends[i]])
            possible = pow(_alphabet_bound(&text[0], ends[n]), <double>length) + n + 1
        self.starts, self.words = np.zeros(n + 1, np.intp), np.empty(room, np.intp)
        self.counts = np.empty(room)
        self._count(text, ends, length, <Py_ssize_t>min(possible, <double>room))

    cdef int _count(
        self, uint32_t[::1] text, Py_ssize_t[::1] ends, Py_ssize_t length, Py_ssize_t most
    ) except -1:
        # A rolling hash finds a word's slot, and its characters decide: no two words are confused.
        cdef int bits = int(2 * most).bit_length()
        cdef Py_ssize_t[::1] slots = np.zeros(<Py_ssize_t>1 << bits, np.intp)  # a word + 1
        # For each word: where it first occurs, its size, and its latest entry in the matrix.
        cdef Py_ssize_t[:, ::1] known = np.empty((most, 3), np.intp)
        cdef Py_ssize_t used = 0, mask = slots.shape[0] - 1, i, t, size, slot, word
        cdef uint64_t key, power
        with nogil:
            for i in range(self.n_a + self.n_b):
                size, key, power = min(length, ends[i + 1] - ends[i]), 0, 1
                for t in range(ends[i], ends[i] + size):
                    key, power = key * MIXER + text[t], power * MIXER
                for t in range(ends[i], ends[i + 1] - size + 1):
                    if t > ends[i]:
                        key = key * MIXER + text[t + size - 1] - power * text[t - 1]
                    slot = ((key ^ key >> 32) * MIXER) >> (64 - bits)
                    word = slots[slot] - 1
                    while word >= 0 and not (
                        known[word, 1] == size and _same(&text[known[word, 0]], &text[t], size)
                    ):
                        slot = (slot + 1) & mask
                        word = slots[slot] - 1
                    if word < 0:
                        word = self.n_words
                        known[word, 0], known[word, 1], known[word, 2] = t, size, -1
                        self.n_words = slots[slot] = word + 1
                    if known[word, 2] >= self.starts[i]:
                        self.counts[known[word, 2]] += 1
                    else:
                        self.words[used], self.counts[used], known[word, 2] = word, 1, used
                        used += 1
                self.starts[i + 1] = used
        return 0

    def squares(self):
        """The sum of each row's squared counts: for ``a``, and for ``b``."""
        result = np.zeros(self.n_a + self.n_b)
        cdef double[::1] sums = result
        cdef Py_ssize_t i, t
        with nogil:
            for i in range(sums.shape[0]):
                for t in range(self.starts[i], self.starts[i + 1]):
                    sums[i] += self.counts[t] * self.counts[t]
        return result[:self.n_a], result[self.n_a:]

    def products(self, double[:, :] out not None):
        """out[i, j] = Σ count in a[i] × count in b[j]. Sums of whole numbers are exact.

        Words that many pairs share go through BLAS, and the rest through an inverted index.
        """
        require(out.shape[0] == self.n_a and out.shape[1] == self.n_b, "out must match a and b")
        cdef int stride = row_stride(out), n_a = self.n_a, n_b = self.n_b, n_common = 0
        if n_a == 0 or n_b == 0:
            return
        cdef Py_ssize_t middle = self.starts[n_a], last = self.starts[self.n_a + n_b]
        cdef Py_ssize_t[::1] in_a = np.zeros(self.n_words, np.intp)
        cdef Py_ssize_t[::1] lists = np.zeros(self.n_words + 1, np.intp)
        cdef Py_ssize_t[::1] columns = np.full(self.n_words, -1, np.intp)
        cdef Py_ssize_t[::1] holders = np.empty(last - middle, np.intp)
        cdef double[::1] amounts = np.empty(last - middle)
        cdef Py_ssize_t total = 0, i, t, p, word
        cdef double one = 1.0, zero = 0.0, count
        cdef double* row
        with nogil:
            for t in range(middle):
                in_a[self.words[t]] += 1
            for t in range(middle, last):
                lists[self.words[t]] += 1
            for word in range(self.n_words):
                if <double>in_a[word] * lists[word] * BLAS_GAIN > <double>n_a * n_b:
                    columns[word] = n_common
                    n_common += 1
                elif in_a[word]:
                    total += lists[word]
                lists[word] = total  # the end of its list, and once that is filled, the start
            lists[self.n_words] = total
        cdef int width = max(n_common, 1)
        cdef double[:, ::1] common = np.zeros((self.n_a + n_b, width))
        with nogil:
            for i in range(self.n_a + n_b - 1, -1, -1):
                for t in range(self.starts[i], self.starts[i + 1]):
                    word = self.words[t]
                    if columns[word] >= 0:
                        common[i, columns[word]] = self.counts[t]
                    elif i >= n_a and in_a[word]:
                        lists[word] -= 1
                        holders[lists[word]], amounts[lists[word]] = i - n_a, self.counts[t]
            # outᵀ = B Aᵀ, in BLAS's column order.
            dgemm("T", "N", &n_b, &n_a, &width, &one, &common[n_a, 0], &width, &common[0, 0],
                  &width, &zero, &out[0, 0], &stride)
            for i in range(n_a):
                row = &out[i, 0]
                for t in range(self.starts[i], self.starts[i + 1]):
                    word, count = self.words[t], self.counts[t]
                    for p in range(lists[word], lists[word + 1]):
                        row[holders[p]] += count * amounts[p]
