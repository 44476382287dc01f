"""From a turn's model calls to its events. The library, files, logs and traces all go through here.

Nothing in this package reads a clock, takes a lock or sends a record.
"""
