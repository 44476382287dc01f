"""Model requests as the HTTP hooks report them, without a server."""

from itertools import count

from tests.unit.providers.records import message
from turnstream.client.capture import calls
from turnstream.providers.formats import CALL_READERS
from turnstream.recording.slots import Request

_ids = count()


def begin(format="anthropic", streaming=False, **request):
    request = Request(**{"host": "llm.test", "model": "asked"} | request)
    return calls.begin(request, CALL_READERS[format](streaming=streaming))


def serve(reply, format="anthropic", **request):
    """One whole request. Returns the reply, which is a response or a list of chunks."""
    if call := begin(format, isinstance(reply, list), **request):
        for record in reply if isinstance(reply, list) else [reply]:
            call.reader.feed(record)
        call.finished()
    return reply


def ask(input=100, output=10):
    return serve(message(f"msg-{next(_ids)}", fresh=input, output=output))
