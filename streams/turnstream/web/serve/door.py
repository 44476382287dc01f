"""How `turnstream report` is answered while `serve` has the store, which only one process can open.

It listens on loopback, and its password is in a file that only those who could read the store can read.
"""

import asyncio
import time

from aiohttp import web

from turnstream.errors import BadQuery, TurnstreamError
from turnstream.reports.query import Query
from turnstream.reports.reporting import write_answer
from turnstream.settings import Secret
from turnstream.web.access import Access
from turnstream.web.serve.answers import Answers

HOST = "127.0.0.1"

_QUIET_SECONDS = 15


def door_site(answers: Answers, password: str) -> web.Application:
    access = Access(HOST, Secret(password), "SERVE_TOKEN")

    async def report(request: web.Request) -> web.Response:
        if access.refusal(request):
            return web.Response(status=401, text="the password is wrong")
        try:
            query = Query.parse(**await request.json())
            problem = await _caught_up(answers)
            file = await asyncio.to_thread(write_answer, answers.store, query, problem)
        except TurnstreamError as error:
            return web.Response(status=400 if isinstance(error, BadQuery) else 503, text=str(error))
        return web.Response(body=file)

    application = web.Application()
    application.add_routes([web.post("/report", report)])
    return application


async def _caught_up(answers: Answers) -> str | None:
    """Waits until the store has every turn that has closed by now, or says why it will not."""
    follower, asked_at = answers.summaries, time.time()
    behind, moved_at = follower.behind, asked_at
    while (follower.complete_at or 0) < asked_at * 1000:
        if follower.behind != behind:
            behind, moved_at = follower.behind, time.time()
        if time.time() - moved_at > _QUIET_SECONDS and follower.problem:
            return follower.problem
        await asyncio.sleep(0.05)
    return None
