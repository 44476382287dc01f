cpdef tuple of_event(event)
cpdef of_turn(session_id, turn_id, generation)
cpdef shortened(identities)
