"""Getting records out of the process, and counting those that are lost. It knows nothing of turns."""
