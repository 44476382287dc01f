cimport cython

from turnstream.accounting.state cimport OpenTurn
from turnstream.accounting.sums cimport CallSums

cpdef list priced_lines(OpenTurn turn, prices)
cpdef list published(list lines)
cpdef unpriced_line(key, CallSums sums)
