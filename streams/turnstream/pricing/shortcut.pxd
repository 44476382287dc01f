cimport cython

from turnstream.model.events cimport ModelUsage

@cython.final
cdef class Shortcut:
    cdef long long _fresh_rate, _output_rate, _read_rate, _write_rate, _hour_extra, _scale
    cdef object _no_read, _no_write, _no_hour, _most, _since, _until

    @cython.locals(
        tokens=cython.longlong,
        output=cython.longlong,
        read=cython.longlong,
        written=cython.longlong,
        fresh=cython.longlong,
        reasoning=cython.longlong,
        hour=cython.longlong,
        scaled=cython.longlong,
    )
    cpdef cost(self, ModelUsage usage, written_1h, at)
