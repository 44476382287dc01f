"""What the summaries can answer: the store, its queries, and why a figure is unknown."""
