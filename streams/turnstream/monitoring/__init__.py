"""Lag, and checks of the set-up. It watches from outside, and knows nothing of turns."""
