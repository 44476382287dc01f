"""Kafka records to events and back: decoding, forwarding, encoding and counting."""
