cimport cython

from turnstream.accounting.state cimport OpenTurn
from turnstream.accounting.sums cimport Count, Sums

@cython.locals(sums=Sums, alike=Sums)
cpdef add_call(OpenTurn turn, call, at, prices)

@cython.locals(sums=Sums, whole_input=Count, is_contradictory=cython.bint)
cpdef tuple judged(call, at, prices)
