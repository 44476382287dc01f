cimport cython

from turnstream.accounting.state cimport OpenTurn

@cython.final
cdef class Chunks:
    cdef object _turns, _room
    cdef dict _closed

    cpdef keep(self, key, OpenTurn turn, bytes identity, bytes meaning)
    cpdef meaning_of(self, key, OpenTurn turn, identity)
