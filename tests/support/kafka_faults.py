"""Faults for which the proxy must read Kafka's frames.

A frame is a length, and then a request's API key, version and id, or a reply's id.
"""

import time

_PRODUCE, _METADATA = (0).to_bytes(2), (3).to_bytes(2)
_LZ4_MAGIC, _GZIP_MAGIC = b"\x04\x22\x4d\x18", b"\x1f\x8b\x08\x00"
_NO_OFFSET = b"\xff" * 8
_CORRUPT_MESSAGE, _UNSUPPORTED_FOR_MESSAGE_FORMAT = (2).to_bytes(2), (43).to_bytes(2)


class Stall:
    def __init__(self):
        self.hides_brokers = self.is_over = False
        self.cuts = self.emptied = 0

    def for_connection(self):
        opened = time.monotonic()

        def change_reply(api, reply):
            if api != _METADATA or self.is_over:
                return reply, False
            if self.hides_brokers:  # the one broker is at 127.0.0.1, so its entry has a known length
                self.emptied += 1
                body = reply[4:13] + b"\1" + reply[34:]
                return len(body).to_bytes(4) + body, False
            is_last = time.monotonic() - opened > 0.3
            self.cuts += is_last
            return reply, is_last

        return Rewriter(change_reply)


class Lz4Refusal:
    """Spoils such a batch, so that the broker really refuses it, and then changes the reason given."""

    def __init__(self, and_gzip):
        self._magics = (_LZ4_MAGIC, _GZIP_MAGIC) if and_gzip else (_LZ4_MAGIC,)
        self.refused = 0

    def for_connection(self):
        def change_request(api, request):
            for magic in self._magics if api == _PRODUCE else ():
                request = request.replace(magic, b"\0" * 4)
            return request

        def change_reply(api, reply):
            if api == _PRODUCE and (spoiled := _CORRUPT_MESSAGE + _NO_OFFSET) in reply:
                self.refused += 1
                reply = reply.replace(spoiled, _UNSUPPORTED_FOR_MESSAGE_FORMAT + _NO_OFFSET)
            return reply, False

        return Rewriter(change_reply, change_request)


class Rewriter:
    def __init__(self, change_reply, change_request=lambda _, request: request):
        self._change_reply, self._change_request = change_reply, change_request
        self._requests, self._replies = bytearray(), bytearray()
        self._apis = {}

    def change_requests(self, data):
        passed = b""
        for request in whole_frames(self._requests, data):
            api = self._apis[request[8:12]] = request[4:6]
            passed += self._change_request(api, request)
        return passed

    def change_replies(self, data):
        """What to pass on, and whether to close the connection after it."""
        passed = b""
        for reply in whole_frames(self._replies, data):
            changed, is_last = self._change_reply(self._apis.pop(reply[4:8], None), reply)
            passed += changed
            if is_last:
                return passed, True
        return passed, False


def whole_frames(buffer, data):
    buffer += data
    while len(buffer) >= 4 and len(buffer) >= (size := 4 + int.from_bytes(buffer[:4])):
        frame = bytes(buffer[:size])
        del buffer[:size]
        yield frame
