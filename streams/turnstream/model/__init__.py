"""What producers write and readers get: types and their limits. Pure."""
