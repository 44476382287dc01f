"""A lasting copy of the summaries and revisions in Delta Lake, with one flat table for any engine to sum."""
