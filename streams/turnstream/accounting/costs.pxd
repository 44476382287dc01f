cimport cython

from turnstream.accounting.state cimport OpenTurn, Sums

@cython.locals(sums=Sums)
cpdef tuple cost_of(OpenTurn turn, bint has_total)
