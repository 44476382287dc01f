"""Other people's replies and messages as calls, one file a format. Pure."""
