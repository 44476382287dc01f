"""A turn in its agent's process.

`opening` makes one, and `turn` is what its code sees. All that changes it goes through its `writer`, and
`current` says which turn the running code works for.
"""
