cimport cython

from turnstream.accounting.sums cimport Count, CallSums

@cython.final
@cython.no_gc
cdef class LineMatcher:
    cdef readonly object key, provider
    cdef readonly bint is_ordinary
    cdef object _model, _service_tier, _includes_cache, _period_start, _period_end
    cdef int _lacking
    cdef Count _floor, _ceiling

    cpdef bint fits(self, call, includes_cache, CallSums sums, at) except -1
