cimport cython

from turnstream.model.events cimport Envelope, Observation, ObservationEvent, TransformEvent

@cython.locals(call=Observation)
cpdef tuple of_event(Envelope event)
cpdef of_turn(session_id, turn_id, generation)
