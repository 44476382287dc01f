cimport cython

ctypedef unsigned long long Count

cdef Count _TOO_LARGE

@cython.final
@cython.no_gc
cdef class Sums:
    cdef public Py_ssize_t calls
    cdef public int lacking, absent
    cdef public Count input, output, cache_read, cache_write, reasoning, cache_write_1h, min_input, max_input
    cdef public object stated_cost
    cdef public dict billed_units

    cpdef fill_in(self, Sums certain)
    cpdef add(self, Sums other)
    cpdef Count whole_output(self)
    cpdef Count whole_cache_write(self)
    cpdef Count whole_cache(self)
    cpdef Count whole_input(self, includes_cache)
    cpdef bint has_part_above_whole(self, Count whole_input)
    cpdef bint is_too_large(self)
    cpdef usage(self, includes_cache, int left_out)
    cpdef stored(self)

@cython.locals(sums=Sums)
cpdef Sums restored(stored)

@cython.locals(total=Sums)
cpdef Sums added_up(list parts)

cdef Count _plus(Count one, Count other)
