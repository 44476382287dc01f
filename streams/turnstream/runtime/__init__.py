"""Faust on Kafka transactions: the app, its sources, the table and its store. Knows nothing of turns."""
