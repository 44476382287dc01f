cimport cython

ctypedef unsigned long long Count

cdef Count _MOST

@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class CallSums:
    cdef public Py_ssize_t calls
    cdef public int lacking, absent, too_large
    cdef public Count input, output, cache_read, cache_write, reasoning, cache_write_1h, min_input, max_input
    cdef public object stated_cost
    cdef public dict billed_units

    cpdef fill_in(self, CallSums certain)

    @cython.locals(tokens=Count)
    cpdef add(self, CallSums other)

    cpdef cap(self)
    cpdef Count whole_output(self)
    cpdef Count whole_cache_write(self)

    @cython.locals(cached=Count)
    cpdef Count whole_input(self, includes_cache)

    @cython.locals(written=Count)
    cpdef bint has_part_above_whole(self, Count whole_input)

    cpdef usage(self, includes_cache, int left_out)
    cpdef stored(self)

@cython.locals(sums=CallSums)
cpdef CallSums restored(stored)

@cython.locals(total=CallSums)
cpdef CallSums added_up(list parts)
