cimport cython

cdef Py_ssize_t _OBSERVATION_FIELDS

@cython.locals(name=str, fields=tuple, meant=Py_ssize_t)
cpdef tuple of_payload(payload, bytearray packed)

cpdef of_turn(session_id, turn_id, generation)
cpdef shortened(identities)
