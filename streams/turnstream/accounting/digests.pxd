cimport cython

cdef Py_ssize_t _OBSERVATION_FIELDS

@cython.locals(name=str, fields=tuple)
cpdef tuple of_event(event)

cpdef of_turn(session_id, turn_id, generation)
cpdef shortened(identities)
