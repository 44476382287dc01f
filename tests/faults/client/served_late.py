"""An agent for uvicorn that makes its Emitter once the server's handlers are in place."""

from turnstream import Emitter, ModelUsage


async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        # It lingers so that the last turns outlast the server's own shutdown.
        scope["state"]["emitter"] = Emitter(kafka={"linger.ms": 1000})
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await send({"type": "lifespan.shutdown.complete"})
        return
    with scope["state"]["emitter"].turn(session_id="s") as turn:
        turn.observe(ModelUsage(True, 100, 10))
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": turn.runtime_job_id.encode()})
