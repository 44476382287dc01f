"""Delivering records from a thread of their own, to Kafka or through the gateway."""
