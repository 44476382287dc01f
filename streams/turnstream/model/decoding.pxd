cdef Py_ssize_t _PLAIN_BYTES
cdef char _BACKSLASH

cdef bint _needs_no_more_checks(bytes raw) except -1
