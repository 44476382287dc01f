"""Telling people and agents that a budget has passed a threshold."""
