"""The Schema Registry, through confluent-kafka's client."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from turnstream.errors import TurnstreamError
from turnstream.kafka.clients import REQUEST_SECONDS
from turnstream.kafka.schemas import Schema
from turnstream.settings import ReaderSettings


class Registry:
    """Each method blocks, and raises `TurnstreamError` without the URL's credentials."""

    def __init__(self, settings: ReaderSettings) -> None:
        if settings.schema_registry_url is None:
            raise TurnstreamError("these records need their registry; set TURNSTREAM_SCHEMA_REGISTRY_URL")
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient
        except ImportError:
            raise TurnstreamError("to use a Schema Registry, install turnstream-client[registry]") from None
        url = settings.schema_registry_url.get_secret_value()
        try:
            addresses = [urlsplit(one) for one in url.split(",")]
            # A password with a bare / or , would be taken for a host, and errors name the host.
            if any(not one.scheme or "@" in one.path + one.query + one.fragment for one in addresses):
                raise ValueError
            self._host = addresses[0].netloc.rpartition("@")[2]
            self._client = SchemaRegistryClient.new_client({"url": url, "timeout": REQUEST_SECONDS})
        except ValueError:
            raise TurnstreamError(
                "TURNSTREAM_SCHEMA_REGISTRY_URL: expected an http(s) URL, its password percent-encoded"
            ) from None

    def register(self, topic: str, schema: Schema) -> int:
        from confluent_kafka import schema_registry

        with self._explained(f"register the schema of {topic}"):
            entry = schema_registry.Schema(schema.text, "AVRO")
            return int(self._client.register_schema(f"{topic}-value", entry))

    def fetch(self, schema_id: int) -> Schema:
        with self._explained(f"fetch schema {schema_id}"):
            return Schema.parse(self._client.get_schema(schema_id).schema_str or "")

    def subjects(self) -> list[str]:
        with self._explained("list subjects"):
            return list(self._client.get_subjects())

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        from confluent_kafka.schema_registry import SchemaRegistryError

        try:
            yield
        except Exception as error:  # the client lets its HTTP library's own errors through
            why = error if isinstance(error, SchemaRegistryError) else type(error).__name__
            raise TurnstreamError(f"cannot {action} at the Schema Registry {self._host}: {why}") from None
