"""A gRPC server on loopback in front of the real Temporal: it sees each request whole, and can spoil it."""

import datetime
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # its fork handlers write into children's output

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from temporalio.api.workflowservice.v1 import SignalWithStartWorkflowExecutionRequest

SIGNAL_WITH_START = "SignalWithStartWorkflowExecution"


@dataclass
class Signal:
    at: float
    request: SignalWithStartWorkflowExecutionRequest
    metadata: dict


class Front(grpc.GenericRpcHandler):
    """`before(request, context)` and `after(request, context)` run around each signal-with-start."""

    def __init__(self, target, *, credentials=None, api_key=None):
        self.signals = []
        self.methods = []
        self.before = self.after = lambda request, context: None
        self.released = threading.Event()
        self._api_key = api_key
        self._channel = grpc.insecure_channel(target, options=[("grpc.enable_http_proxy", 0)])
        self._server = grpc.server(ThreadPoolExecutor(200), handlers=[self])
        if credentials:
            port = self._server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = self._server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{port}"
        self._server.start()

    def fail(self, status, when=lambda request: True):
        def before(request, context):
            if when(request):
                context.abort(grpc.StatusCode[status], "as the test asked")

        self.before = before

    def heal(self):
        self.before = self.after = lambda request, context: None
        self.released.set()

    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(
            lambda raw, context: self._pass(details.method, raw, context)
        )

    def _pass(self, method, raw, context):
        self.methods.append(method.rpartition("/")[2])
        metadata = dict(context.invocation_metadata())
        if self._api_key and metadata.get("authorization") != f"Bearer {self._api_key}":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong key")
        request = None
        if method.endswith(SIGNAL_WITH_START):
            request = SignalWithStartWorkflowExecutionRequest.FromString(raw)
            self.signals.append(Signal(time.monotonic(), request, metadata))
            self.before(request, context)
        try:
            answer = self._channel.unary_unary(method)(raw, timeout=30)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        if request:
            self.after(request, context)
        return answer

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.heal()
        self._server.stop(0).wait()
        self._channel.close()


class Authority:
    """A certificate authority of the test's own. `pem` is the path of its certificate."""

    def __init__(self, folder, name):
        self._folder = folder
        self._name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.pem = self._sign(name, self._name, self._key, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, name):
        """The paths of a certificate for this host name, and of its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        key_path = self._folder / f"{name}.key"
        key_path.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        return self._sign(name, subject, key, x509.SubjectAlternativeName([x509.DNSName(name)])), key_path

    def server_credentials(self, name, *, mutual):
        cert, key = self.issue(name)
        return grpc.ssl_server_credentials(
            [(key.read_bytes(), cert.read_bytes())], self.pem.read_bytes(), require_client_auth=mutual
        )

    def _sign(self, name, subject, key, extension):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        certificate = (
            x509.CertificateBuilder(
                self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
            )
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        path = self._folder / f"{name}.pem"
        path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
        return path
