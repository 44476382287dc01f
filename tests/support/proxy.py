"""A loopback TCP proxy that makes the network slow or faulty."""

import queue
import socket
import threading
import time
from contextlib import contextmanager, suppress

from tests.support.kafka_faults import Lz4Refusal, Stall
from turnstream.local import free_port

HOST = "127.0.0.1"


class Fault:
    """A rule in force. `fired` is set once it has matched, so a test can prove that its fault happened."""

    def __init__(self, action, when, reply, times):
        self.action = action
        self.when = when
        self.reply = reply
        self.times = times
        self.hits = 0
        self.fired = threading.Event()
        self.released = threading.Event()
        self.answered = threading.Event()  # the server has replied to a stranded request

    def release(self):
        """Stop matching, and let what is held go on."""
        self.released.set()

    def claims(self, request):
        if self.released.is_set() or self.hits == self.times or not self.when(request):
            return False
        self.hits += 1
        return True


class Proxy:
    """Listens from construction until `close()`, and adds `delay` seconds in each direction.

    `hold`, `drop` and `cut` take a predicate on the bytes that a client sends, one read at a time. They act
    on those bytes or, with `reply=True`, let them pass and act on the next bytes that the server sends on
    that connection. A fault strikes `times` times; None means until it is released.
    """

    def __init__(self, target_address, port=None, delay=0.0):
        host, _, target_port = target_address.rpartition(":")
        self._target = (host, int(target_port))
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.delay = delay
        self.accepted = 0
        self.refusing = False  # an outage behind a load balancer: each connection is closed as it is accepted
        self._kafka_fault = None
        self._faults = []
        self._connections = set()
        self._lock = threading.Lock()
        self._closing = False
        self._listener = socket.create_server((HOST, self.port))
        self._acceptor = spawn(self._accept)

    def hold(self, when=bool, *, reply=False, times=1):
        """Keep the bytes, and all behind them, until the fault is released."""
        return self._add(Fault("hold", when, reply, times))

    def drop(self, when=bool, *, reply=False, times=1):
        """Lose the bytes and all behind them, since TCP has no gaps. The connection stays open."""
        return self._add(Fault("drop", when, reply, times))

    def cut(self, when=bool, *, reply=False, times=1):
        """Close the connection in place of passing the bytes on."""
        return self._add(Fault("cut", when, reply, times))

    def strand(self, when=bool, *, times=1):
        """Close the client's side at once, yet deliver its bytes to the server when the fault is released."""
        return self._add(Fault("strand", when, False, times))

    def replace(self, old, new, when=bool, *, times=1):
        """Change bytes in a request that holds them, so that the server refuses it."""
        fault = Fault("replace", lambda request: old in request and when(request), False, times)
        fault.change = lambda request: request.replace(old, new)
        return self._add(fault)

    @contextmanager
    def slow(self, round_trip_seconds):
        """A distant server, for the length of the block."""
        self.delay = round_trip_seconds / 2
        try:
            yield
        finally:
            self.delay = 0

    @contextmanager
    def outage(self):
        self.refusing = True
        self.disconnect()
        try:
            yield
        finally:
            self.refusing = False

    def stall_clients(self, cutting_seconds=16, hiding_seconds=6):
        """Makes librdkafka clients of one plaintext broker forget it for good. Blocks meanwhile.

        First connections close right after a Metadata reply, which can leave a client unable to bootstrap
        again. Then those replies list no broker, as those of a broker that is shutting down may.
        """
        stall = self._kafka_fault = Stall()
        try:
            self.disconnect()
            time.sleep(cutting_seconds)
            stall.hides_brokers = True
            self.disconnect()
            time.sleep(hiding_seconds)
        finally:
            stall.is_over, self._kafka_fault = True, None
        assert stall.cuts and stall.emptied, "no client asked for metadata"

    @contextmanager
    def refusing_lz4(self, *, and_gzip=False):
        """The broker answers an lz4 batch as Azure Event Hubs does, on connections made in the block."""
        self._kafka_fault = Lz4Refusal(and_gzip)
        try:
            yield self._kafka_fault
        finally:
            self._kafka_fault = None
            self.disconnect()

    def disconnect(self):
        """Close every open connection now."""
        for connection in self._connections.copy():
            connection.cut()

    def close(self):
        if self._closing:
            return
        self._closing = True
        with suppress(OSError):
            socket.create_connection((HOST, self.port)).close()  # Closing would not wake accept().
        self._acceptor.join()
        self.disconnect()
        for fault in self._faults:
            fault.release()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _add(self, fault):
        self._faults.append(fault)
        return fault

    def _fault_for(self, request):
        with self._lock:
            return next((fault for fault in self._faults if fault.claims(request)), None)

    def _accept(self):
        with self._listener:
            while True:
                client, _ = self._listener.accept()
                if self._closing:
                    client.close()
                    return
                self.accepted += 1
                if self.refusing:
                    client.close()
                    continue
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                connection = Connection(
                    client, server, self._fault_for, lambda: self.delay, self._kafka_fault
                )
                self._connections.add(connection)
                if self.refusing:  # since just now
                    connection.cut()
                spawn(self._serve, connection)

    def _serve(self, connection):
        connection.run()
        self._connections.discard(connection)


class Connection:
    """Each direction has a reader and a writer with a queue between, so that delays overlap."""

    def __init__(self, client, server, fault_for, delay, kafka_fault):
        self._client = client
        self._server = server
        self._fault_for = fault_for
        self._delay = delay
        self._rewriter = kafka_fault and kafka_fault.for_connection()
        self._reply_fault = None
        self._stranded = None

    def run(self):
        with self._client, self._server:
            threads = []
            for source, sink, judge in (
                (self._client, self._server, self._judge_request),
                (self._server, self._client, self._judge_reply),
            ):
                with suppress(OSError):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                chunks = queue.SimpleQueue()
                threads += [spawn(self._read, source, chunks, judge), spawn(self._write, chunks, sink)]
            for thread in threads:
                thread.join()

    def cut(self):
        for end in (self._client, self._server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _judge_request(self, data):
        fault = self._fault_for(data)
        if fault and fault.reply:
            self._reply_fault = fault
            return None
        return fault

    def _judge_reply(self, _data):
        if self._stranded:
            self._stranded.answered.set()
        fault, self._reply_fault = self._reply_fault, None
        return fault

    def _read(self, source, chunks, judge):
        try:
            with suppress(OSError):
                while data := source.recv(1 << 18):
                    is_last = False
                    if self._rewriter and source is self._client:
                        data = self._rewriter.change_requests(data)
                    elif self._rewriter:
                        data, is_last = self._rewriter.change_replies(data)
                    fault = Fault("pass-and-cut", bool, True, 1) if is_last else judge(data)
                    chunks.put((time.monotonic() + self._delay(), data, fault))
        finally:
            chunks.put(None)

    def _write(self, chunks, sink):
        dropping = False
        try:
            for due, data, fault in iter(chunks.get, None):
                time.sleep(max(0, due - time.monotonic()))
                if fault:
                    fault.fired.set()
                    match fault.action:
                        case "hold":
                            fault.released.wait()
                        case "strand":
                            self._client.shutdown(socket.SHUT_RDWR)
                            fault.released.wait()
                            self._stranded = fault
                        case "replace":
                            data = fault.change(data)
                        case "drop":
                            dropping = True
                        case "pass-and-cut":  # in one packet, so that the client sees both at once
                            sink.sendall(data, getattr(socket, "MSG_MORE", 0))
                            self.cut()
                            return
                        case "cut":
                            self.cut()
                            return
                if not dropping:
                    sink.sendall(data)
            if not self._stranded:  # a server may discard a request that is followed by a close
                sink.shutdown(socket.SHUT_WR)
        except OSError:
            self.cut()


def spawn(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread
