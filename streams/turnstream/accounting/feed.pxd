from turnstream.accounting.summary cimport occupancy
from turnstream.model.events cimport Envelope, Observation, ObservationEvent, TransformEvent

cpdef of_event(Envelope event, at, prices, price)
cpdef measured(Observation call, at, prices, price=*)
cdef _about(kind, source, at)
