cimport cython

from turnstream.accounting.lines cimport unpriced_line
from turnstream.accounting.line_matchers cimport LineMatcher
from turnstream.accounting.state cimport OpenTurn
from turnstream.accounting.sums cimport Count, CallSums

cpdef CallSums sums_of(call)
cpdef add_call(OpenTurn turn, LineMatcher matcher, CallSums sums)

@cython.locals(alike=CallSums)
cdef _add_to_its_line(OpenTurn turn, LineMatcher matcher, CallSums sums)

@cython.locals(whole_input=Count, matcher=LineMatcher)
cpdef LineMatcher matcher_of(call, CallSums sums, at, prices, dict matchers, LineMatcher likely)

cdef bint _is_ordinary(call) except -1

@cython.locals(whole_input=Count, is_contradictory=cython.bint)
cdef _judge(call, CallSums sums, at, tariff, prices)
