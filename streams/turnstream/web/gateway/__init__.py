"""`turnstream gateway`: events and OTLP traces over HTTP, to Kafka. It keeps no state and no content."""
