"""An agent for gunicorn to serve. Each request is a turn, and is answered with its job id."""

from turnstream import Emitter, ModelUsage

emitter = Emitter()


def one_turn():
    with emitter.turn(session_id="s") as turn:
        turn.observe(ModelUsage(True, 100, 10))
    return turn.runtime_job_id.encode()


def wsgi(_environment, start_response):
    start_response("200 OK", [])
    return [one_turn()]


async def asgi(scope, _receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": one_turn()})
