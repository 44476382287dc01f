cimport cython

from turnstream.accounting.lines cimport unpriced_line
from turnstream.accounting.line_matchers cimport LineMatcher
from turnstream.accounting.state cimport OpenTurn
from turnstream.accounting.sums cimport Count, CallSums

@cython.locals(sums=CallSums, matcher=LineMatcher)
cpdef LineMatcher add_call(OpenTurn turn, call, at, prices, dict matchers)

@cython.locals(alike=CallSums)
cdef _add_to_its_line(OpenTurn turn, LineMatcher matcher, CallSums sums)

@cython.locals(whole_input=Count, matcher=LineMatcher)
cdef LineMatcher _matcher_of(call, includes_cache, CallSums sums, at, prices, dict matchers, LineMatcher likely)

@cython.locals(sums=CallSums, matcher=LineMatcher)
cpdef line_of_call(call, at, prices, dict matchers=*)

cdef bint _is_ordinary(call) except -1

@cython.locals(whole_input=Count, is_contradictory=cython.bint)
cdef _judge(call, CallSums sums, at, tariff, prices)
