cimport cython

from turnstream.accounting.lines cimport priced_lines, published
from turnstream.accounting.state cimport OpenTurn
from turnstream.accounting.sums cimport CallSums, added_up

cpdef summarize(job_id, OpenTurn turn, closed_at, prices)
cpdef occupancy(call)
cdef _describe_last_call(summary, last)
cdef _describe_outcome(summary, outcome, last)
cdef _unknown_reason(OpenTurn turn)
cdef _add_calls(summary, OpenTurn turn, bint has_all, prices)

@cython.locals(total=CallSums)
cdef _total_usage(OpenTurn turn, list by_model)

cdef _cost_at_least(list lines)
cdef _cost_unknown_reason(list lines, at_least)
cdef list _by_model(OpenTurn turn, list lines)
cdef tuple _entry_of(key)
cdef _model_totals(tuple entry, CallSums sums, list lines)
