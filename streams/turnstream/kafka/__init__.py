"""Talking to Kafka: client settings, topics, offsets, Avro and its framing."""
