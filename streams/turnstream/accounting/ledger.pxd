cimport cython

from turnstream.accounting cimport digests, feed
from turnstream.accounting.calls cimport add_call
from turnstream.accounting.state cimport ClosedTurn, OpenTurn
from turnstream.accounting.summary cimport summarize
from turnstream.model.events cimport Envelope, Observation, ObservationEvent, Outcome, OutcomeEvent, TransformEvent

@cython.final
cdef class _Ledger:
    cdef list _summaries, _feed, _refusals
    cdef Py_ssize_t _observations, _transforms, _outcomes, _duplicates
    cdef bint _feeds
    cdef object _turns, _tally, _projection, _prices, _chunks
    cdef object _now, _grace_ends, _idle_ends, _retention_ends

    @cython.locals(changes=dict, event=Envelope, turn=OpenTurn, outcome=Outcome)
    cpdef take(self, arrivals)

    cdef _open(self, Envelope event)

    @cython.locals(call=Observation)
    cdef _admit(self, key, OpenTurn turn, Envelope event, timestamp)

    cdef _start_grace(self, OpenTurn turn)
    cdef _close(self, job_id, OpenTurn turn)
    cdef _after_close(self, key, ClosedTurn turn, Envelope event)
