from turnstream.accounting.line_matchers cimport LineMatcher
from turnstream.accounting.lines cimport unpriced_line
from turnstream.accounting.summary cimport occupancy
from turnstream.accounting.sums cimport CallSums

cpdef of_event(event, at, tuple cost)
cpdef tuple cost_of_call(LineMatcher matcher, CallSums sums, prices)
cdef tuple _cost_of_line(line)
cdef _measured(call, tuple cost)
