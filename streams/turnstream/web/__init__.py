"""The HTTP servers: `serve` for the page and the API, and `gateway` for events and traces."""
