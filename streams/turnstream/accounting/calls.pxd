cimport cython

from turnstream.accounting.lines cimport unpriced_line
from turnstream.accounting.moulds cimport Mould
from turnstream.accounting.state cimport OpenTurn
from turnstream.accounting.sums cimport Count, CallSums

@cython.locals(sums=CallSums, mould=Mould)
cpdef Mould add_call(OpenTurn turn, call, at, prices, dict moulds)

@cython.locals(alike=CallSums)
cdef _add_to_its_line(OpenTurn turn, Mould mould, CallSums sums)

@cython.locals(whole_input=Count, mould=Mould)
cdef Mould _mould_of(call, includes_cache, CallSums sums, at, prices, dict moulds, Mould likely)

@cython.locals(sums=CallSums, mould=Mould)
cpdef line_of_call(call, at, prices, dict moulds=*)

cdef bint _is_ordinary(call) except -1

@cython.locals(whole_input=Count, is_contradictory=cython.bint)
cdef _judge(call, CallSums sums, at, tariff, prices)
