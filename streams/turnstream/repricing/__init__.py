"""Prices closed turns again, and writes what changes as revisions."""
