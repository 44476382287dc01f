"""The library in an agent's process. `emitter` is its front, and each package uses only those after it.

capture     sees model calls: a file for each library that it hooks
following   takes the turn along into threads, queues, pools and job systems
turns       a turn, from its opening to its outcome
delivery    gets its records out of the process
"""
