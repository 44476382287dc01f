cimport cython

from turnstream.accounting.lines cimport unpriced_line
from turnstream.accounting.moulds cimport Mould
from turnstream.accounting.state cimport OpenTurn
from turnstream.accounting.sums cimport Count, Sums

@cython.locals(sums=Sums, whole_input=Count, mould=Mould)
cpdef Mould add_call(OpenTurn turn, call, at, prices, dict moulds)

@cython.locals(alike=Sums)
cdef _add_to_its_line(OpenTurn turn, Mould mould, Sums sums)

@cython.locals(sums=Sums)
cpdef line_of_call(call, at, prices)

cdef bint _is_ordinary(call) except -1

@cython.locals(whole_input=Count, is_contradictory=cython.bint)
cdef _judge(call, Sums sums, at, tariff, prices)
