from turnstream.accounting.calls cimport line_of_call
from turnstream.accounting.summary cimport occupancy

cpdef of_event(event, at, prices, dict matchers)
cpdef measured(call, at, prices, dict matchers=*)
