cimport cython

from turnstream.accounting.state cimport Sums
from turnstream.model.events cimport ModelUsage

cpdef add_usage(Sums sums, ModelUsage usage, cache_write_1h)
cpdef tuple lower_bounds(Sums sums)

@cython.locals(sums=Sums)
cpdef Sums sums_of(list groups, model, tier, includes_cache, tariff)
