"""The Temporal client that the settings describe."""

import asyncio
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from temporalio.client import Client
from temporalio.service import RPCError, TLSConfig

from turnstream.errors import TurnstreamError
from turnstream.model.limits import MAX_NAME_BYTES
from turnstream.settings import PREFIX, Settings

IDENTITY = "turnstream"  # the SDK's default gives away the host's name and a process id
_TEMPORAL = f"{PREFIX}TEMPORAL_"
_MAX_ID_BYTES = 1000
_HOST_AND_PORT = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", re.ASCII)
# The SDK gives the status of a connection's first request only as text.
_TURNED_AWAY = {"code: Unauthenticated": "unauthenticated", "code: PermissionDenied": "permission_denied"}


class Unreachable(TurnstreamError):
    """No connection to Temporal could be made."""

    @property
    def reason(self) -> str:
        """One of a fixed few, fit for a metric's label."""
        return next((reason for text, reason in _TURNED_AWAY.items() if text in str(self)), "unavailable")


@dataclass(frozen=True, repr=False)
class Target:
    """Where the mirror goes. Making one checks the settings and opens no connection."""

    host: str
    namespace: str
    task_queue: str
    workflow_type: str
    workflow_prefix: str
    timeout_seconds: float
    api_key: str | None
    tls: TLSConfig | bool

    @classmethod
    def of(cls, settings: Settings) -> "Target":
        """Raises `TurnstreamError` if the mirror is off, or set up so that no call could succeed."""
        if not (settings.temporal_host and settings.temporal_namespace and settings.temporal_task_queue):
            raise TurnstreamError(
                f"the Temporal mirror is off; set {_TEMPORAL}HOST, {_TEMPORAL}NAMESPACE "
                f"and {_TEMPORAL}TASK_QUEUE"
            )
        _check_host(settings.temporal_host)
        _check_names(settings)
        return cls(
            settings.temporal_host,
            settings.temporal_namespace,
            settings.temporal_task_queue,
            settings.temporal_workflow_type,
            settings.temporal_workflow_prefix,
            settings.temporal_timeout_seconds,
            _api_key(settings),
            _tls(settings),
        )

    def workflow_id(self, trace_id: str) -> str:
        return f"{self.workflow_prefix}-{trace_id}"

    async def connect(self) -> Client:
        """A client that reconnects by itself from now on. Raises `Unreachable` within the timeout."""
        try:
            async with asyncio.timeout(self.timeout_seconds):
                return await Client.connect(
                    self.host, namespace=self.namespace, api_key=self.api_key, tls=self.tls, identity=IDENTITY
                )
        except TimeoutError:
            why = f"no answer in {self.timeout_seconds:g} s"
        except RuntimeError as error:
            why = str(error).removeprefix("Failed client connect: ")
        raise Unreachable(f"cannot reach Temporal at {self.host}: {why}. Check the {_TEMPORAL}* settings")


async def connect(settings: Settings) -> Client:
    """The configured client, connected. Raises `TurnstreamError`."""
    return await Target.of(settings).connect()


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turns a failed call to Temporal into one line: "cannot <action>: <why>"."""
    try:
        yield
    except RPCError as error:
        raise TurnstreamError(f"cannot {action}: {error.message} ({error.status.name})") from None


def _check_host(host: str) -> None:
    match = _HOST_AND_PORT.fullmatch(host)
    if not match or not 0 < int(match[1]) < 65536:
        raise TurnstreamError(f"{_TEMPORAL}HOST: expected host:port, such as localhost:7233")


def _check_names(settings: Settings) -> None:
    """Temporal would refuse every call for one of these, and refused calls are dropped."""
    room = {
        "namespace": _MAX_ID_BYTES,
        "task_queue": _MAX_ID_BYTES,
        "workflow_type": _MAX_ID_BYTES,
        "workflow_prefix": _MAX_ID_BYTES - MAX_NAME_BYTES - 1,
    }
    for name, most in room.items():
        value: str = getattr(settings, f"temporal_{name}")
        if not value.isprintable() or value != value.strip() or len(value.encode()) > most:
            raise TurnstreamError(
                f"{_TEMPORAL}{name.upper()}: expected at most {most} bytes of text, with no space at an end"
            )
    if str(settings.temporal_task_queue).startswith(("/_sys/", "temporal-sys-")):
        raise TurnstreamError(f"{_TEMPORAL}TASK_QUEUE: Temporal keeps this name for itself; choose another")


def _api_key(settings: Settings) -> str | None:
    if settings.temporal_api_key is None:
        return None
    key = settings.temporal_api_key.get_secret_value().strip()
    if not (key and key.isascii() and key.isprintable()):
        raise TurnstreamError(f"{_TEMPORAL}API_KEY: expected one line of ASCII")
    return key


def _tls(settings: Settings) -> TLSConfig | bool:
    ca, cert, key = settings.temporal_tls_ca, settings.temporal_tls_cert, settings.temporal_tls_key
    if not (ca or cert or key or settings.temporal_tls_server_name):
        return (
            settings.temporal_api_key is not None if settings.temporal_tls is None else settings.temporal_tls
        )
    if settings.temporal_tls is False:
        raise TurnstreamError(f"{_TEMPORAL}TLS is false, but a {_TEMPORAL}TLS_* setting is set; unset one")
    if bool(cert) != bool(key):
        raise TurnstreamError(
            f"mutual TLS is partly set up; also set {_TEMPORAL}TLS_{'KEY' if cert else 'CERT'}"
        )
    config = TLSConfig(
        server_root_ca_cert=_read("CA", ca),
        client_cert=_read("CERT", cert),
        client_private_key=_read("KEY", key),
        domain=settings.temporal_tls_server_name,
    )
    # The SDK would find these faults only when it connects, where they look like an outage.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca:
        with _expecting(f"{_TEMPORAL}TLS_CA: expected PEM certificates"):
            context.load_verify_locations(ca)
    if cert:
        with _expecting(f"{_TEMPORAL}TLS_CERT and _KEY: expected a PEM certificate and its unencrypted key"):
            context.load_cert_chain(cert, key, password="")
    return config


def _read(name: str, path: Path | None) -> bytes | None:
    try:
        return path.read_bytes() if path else None
    except OSError as error:  # without the path: it may be a key, pasted in place of its file's name
        raise TurnstreamError(f"{_TEMPORAL}TLS_{name}: cannot read the file: {error.strerror}") from None


@contextmanager
def _expecting(complaint: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise TurnstreamError(complaint) from None
