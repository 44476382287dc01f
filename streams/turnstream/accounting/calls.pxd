cimport cython

from turnstream.accounting.state cimport OpenTurn, Sums
from turnstream.accounting.sums cimport add_usage, sums_of
from turnstream.model.events cimport ModelUsage, Observation
from turnstream.pricing.shortcut cimport Shortcut

@cython.locals(usage=ModelUsage, sums=Sums, shortcut=Shortcut)
cpdef add_call(OpenTurn turn, Observation call, packed, at, occurred_at, prices)
