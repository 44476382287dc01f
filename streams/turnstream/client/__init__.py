"""The library: the Emitter for agents, and the reader of summaries."""
