cimport cython

from turnstream.accounting.sums cimport Count, CallSums
from turnstream.pricing.shortcut cimport Shortcut

@cython.final
@cython.no_gc
cdef class LineMatcher:
    cdef readonly object key, provider
    cdef readonly bint is_ordinary
    cdef object _model, _service_tier, _includes_cache, _period_start, _period_end
    cdef int _lacking
    cdef Count _floor, _ceiling
    cdef public bint is_priced
    cdef public object priced_as
    cdef public Shortcut shortcut

    cpdef bint fits(self, call, includes_cache, CallSums sums, at) except -1
