"""The `turnstream` command."""
