from turnstream.accounting.calls cimport line_of_call
from turnstream.accounting.summary cimport occupancy

cpdef of_event(event, at, prices)
cpdef measured(call, at, prices)
cdef _about(kind, source, at)
