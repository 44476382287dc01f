cimport cython

from turnstream.accounting.costs cimport cost_of
from turnstream.accounting.state cimport OpenTurn, Sums
from turnstream.accounting.sums cimport lower_bounds
from turnstream.model.events cimport ModelUsage, Observation, Outcome

@cython.locals(last=Observation, outcome=Outcome)
cpdef summarize(job_id, OpenTurn turn, closed_at)

@cython.locals(usage=ModelUsage)
cpdef occupancy(Observation call)

@cython.locals(outcome=Outcome)
cdef _unknown_reason(OpenTurn turn)

cdef _model_totals(Sums sums)
cdef _total_usage(list groups, list by_model)
