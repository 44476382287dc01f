"""The stand-in's WebSocket server, which speaks the Responses API and echoes anything else."""

import json
import threading
from contextlib import contextmanager, suppress

from websockets import ConnectionClosed
from websockets.sync.server import serve

from tests.support.stand_in import openai_apis, wire
from tests.support.stand_in.model import answer


@contextmanager
def socket_of(provider):
    """Gives its URL. What it serves enters the provider's own record."""

    def talk(connection):
        for message in connection:
            if '"response.create"' not in message:
                connection.send(message)
                continue
            request = wire.read_request("/responses", {}, message.encode())
            provider.served.append(
                given := answer(request, provider.decide(request), len(provider.served) + 1)
            )
            for event in openai_apis.response_stream(given):
                connection.send(json.dumps(event))

    def until_closed(connection):
        with suppress(ConnectionClosed):
            talk(connection)

    with serve(until_closed, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def respond(client, text):
    """One call over OpenAI's WebSocket client."""
    with client.responses.connect() as connection:
        connection.response.create(model="m", input=text)
        return next(event.response for event in connection if event.type == "response.completed")
