cimport cython

from turnstream.accounting.line_matchers cimport LineMatcher
from turnstream.accounting.sums cimport CallSums, restored

@cython.final
@cython.no_gc
cdef class OpenTurn:
    cdef public object closes_at, generation, opened_under, started_at, ended_at, outcome, shown_by
    cdef public str session_id, turn_id, trace_id, parent_job_id, first_provider, carried_table
    cdef public bytes identities, meanings, last
    cdef public object last_sequence, last_at, disputed
    cdef public dict labels, lines, sealed
    cdef public Py_ssize_t chunks, observations, calls_without_usage, uncounted, lines_bytes
    cdef public Py_ssize_t transforms, marked_transforms
    cdef public LineMatcher latest_matcher
    cdef public CallSums latest_sums
    cdef public bint in_grace, has_snapshot, has_conflict, over_capacity, was_shown

@cython.locals(turn=OpenTurn, sums=CallSums)
cpdef encode(value)

@cython.locals(turn=OpenTurn)
cpdef cached_bytes(value)
