"""`turnstream gateway`: events, replies and OTLP traces over HTTP, to Kafka. It keeps no state or content."""
