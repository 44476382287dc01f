"""The mirror of tool calls in Temporal. Imports nothing here: the workflow's sandbox loads this package."""
