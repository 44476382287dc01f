"""The one lock over the Emitter's state."""

import _thread

# Held for microseconds, and never around I/O or a user's code. There is only one, so that a fork can
# take it and no child starts with state half changed. It is re-entrant for the sake of signal handlers,
# and a real one even under gevent, since the sender's threads are.
LOCK = _thread.RLock()
