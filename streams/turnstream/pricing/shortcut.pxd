cimport cython

@cython.final
cdef class Shortcut:
    cdef object _input_rate, _output_rate, _read_saving, _write_extra, _hour_extra, _scale
    cdef bint _has_hourly_rate
    cdef frozenset _needed

    cpdef bint has_counts(self, unknown, bint has_writes) except -1
    cpdef tuple amounts(self, input, output, read, written, written_1h, bint is_bound)

cpdef rounded(scaled, scale)
