"""The made-up agent and turns of `demo` and `dev --sample`."""
