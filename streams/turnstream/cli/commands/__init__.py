"""One module a command, named for it. Each imports what is heavy only when its `command` runs."""
