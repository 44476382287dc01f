cimport cython

from turnstream.accounting.state cimport OpenTurn
from turnstream.accounting.sums cimport Count, Sums

@cython.locals(sums=Sums, whole_input=Count)
cpdef add_call(OpenTurn turn, call, at, prices)

@cython.locals(alike=Sums)
cdef _add_to_its_line(OpenTurn turn, call, Sums sums, at, prices)

cdef bint _is_ordinary(call) except -1

@cython.locals(whole_input=Count, is_contradictory=cython.bint)
cdef _judge(call, Sums sums, at, tariff, prices)
