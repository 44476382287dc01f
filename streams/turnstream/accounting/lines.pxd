cimport cython

from turnstream.accounting.state cimport OpenTurn
from turnstream.accounting.sums cimport Sums

cpdef list priced_lines(OpenTurn turn, prices)
cpdef list published(list lines)
cpdef unpriced_line(key, Sums sums)
