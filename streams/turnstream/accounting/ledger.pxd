cimport cython

from turnstream.accounting cimport digests, feed
from turnstream.accounting.calls cimport add_call, matcher_of, sums_of
from turnstream.accounting.chunks cimport Chunks
from turnstream.accounting.line_matchers cimport LineMatcher
from turnstream.accounting.state cimport OpenTurn
from turnstream.accounting.summary cimport summarize
from turnstream.accounting.sums cimport CallSums

@cython.final
cdef class _Ledger:
    cdef Py_ssize_t _observations, _transforms, _outcomes, _duplicates
    cdef bint _feeds, _shows
    cdef dict _changes, _reminders, _matchers
    cdef bytearray _packed
    cdef Chunks _chunks
    cdef object _result, _turns, _tally, _projection, _prices
    cdef object _now, _grace_ends, _idle_ends, _retention_ends, _show_at, _show_by

    @cython.locals(changes=dict, turn=OpenTurn)
    cpdef take(self, arrivals)

    cdef _open(self, event)
    cdef _admit(self, key, OpenTurn turn, event, timestamp)

    @cython.locals(sums=CallSums, matcher=LineMatcher)
    cdef _add_observation(self, key, OpenTurn turn, call, at)

    cdef _start_grace(self, OpenTurn turn)
    cdef _show_later(self, key, OpenTurn turn)
    cdef _show(self, key, OpenTurn turn)
    cdef _close(self, key, job_id, OpenTurn turn)

cdef _time_of(occurred_at, timestamp)
cdef _keep_if_last(OpenTurn turn, sequence, bytearray packed, at, occurred_at)
