"""Model calls as they look on the wire, with no I/O.

`endpoints` knows the paths, `requests` reads what is sent, `framing` cuts a reply's bytes into records,
`replies` gives those to the reader of their format, and `refusals` knows what was never served.
"""
