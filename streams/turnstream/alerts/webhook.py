"""Posting alerts, on a thread of its own, so that a slow receiver delays nothing else."""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import Mapping

import aiohttp

from turnstream import metrics
from turnstream.alerts import messages
from turnstream.alerts.duty_cycle import DutyCycle
from turnstream.log_format import ThrottledLog, log
from turnstream.model.alert import Alert
from turnstream.settings import Secret

_POST_SECONDS = 15
_POSTS_AT_ONCE = 8
_SLACK_SECONDS = 1.0  # Slack takes one message a second
_LONGEST_PAUSE_SECONDS = 60
_IDLE_SECONDS = 0.1


class Webhook:
    def __init__(self, url: Secret, secret: Secret | None) -> None:
        """Raises `TurnstreamError` for a malformed secret."""
        self.due: Mapping[str, Alert] = {}
        """Replace it with all that should be posted."""
        self.taken = deque[str]()
        """The ids that the receiver has accepted, for the caller to take out."""
        self._url = url.get_secret_value()
        self._keys = messages.signing_keys(secret)
        self._is_slack = messages.is_slack(self._url)
        self._posted: set[str] = set()
        self._failures = Counter[str]()
        self._retry_at: dict[str, float] = {}
        self._paused_until = 0.0
        self._throttled = ThrottledLog(60)
        for result in ("ok", "failed"):
            metrics.WEBHOOK_POSTS.labels(result)

    def run(self, stop: threading.Event) -> None:
        asyncio.run(self._run(stop))

    async def _run(self, stop: threading.Event) -> None:
        timeout = aiohttp.ClientTimeout(total=_POST_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
            posting: dict[str, asyncio.Task[None]] = {}
            queue, sorting = deque[Alert](), DutyCycle(0.1)
            while not stop.is_set():
                posting = {id: task for id, task in posting.items() if not task.done()}
                has_room = len(posting) < (1 if self._is_slack else _POSTS_AT_ONCE)
                if has_room and time.monotonic() >= self._paused_until:
                    if sorting.is_due:
                        with sorting.running():
                            queue = self._by_urgency(posting)
                    if queue:
                        if (alert := queue.popleft()).id in self.due:
                            posting[alert.id] = asyncio.create_task(self._post(session, alert))
                        continue
                idle = asyncio.create_task(asyncio.sleep(_IDLE_SECONDS))
                await asyncio.wait([idle, *posting.values()], return_when=asyncio.FIRST_COMPLETED)

    def _by_urgency(self, posting: Mapping[str, object]) -> deque[Alert]:
        """One that has failed goes behind the others, so that it cannot keep them from a receiver."""
        due, now = self.due, time.monotonic()
        self._posted &= due.keys()
        for id in self._failures.keys() - due.keys():
            del self._failures[id], self._retry_at[id]
        ready = (
            alert
            for id, alert in due.items()
            if id not in self._posted and id not in posting and self._retry_at.get(id, 0) <= now
        )
        return deque(sorted(ready, key=lambda one: (self._failures[one.id], -one.threshold, one.raised_at)))

    async def _post(self, session: aiohttp.ClientSession, alert: Alert) -> None:
        body = (messages.slack_body if self._is_slack else messages.standard_body)(alert)
        headers = messages.headers(alert.id, int(time.time()), body, self._keys)
        try:
            async with session.post(self._url, data=body, headers=headers, allow_redirects=False) as reply:
                status, asked_pause = reply.status, reply.headers.get("Retry-After", "")
        except (aiohttp.ClientError, OSError, ValueError) as error:  # its text may hold the secret address
            self._fail(alert, type(error).__name__, 1)
            return
        if 200 <= status < 300:
            metrics.WEBHOOK_POSTS.labels("ok").inc()
            self._posted.add(alert.id)
            self.taken.append(alert.id)
            self._pause(_SLACK_SECONDS if self._is_slack else 0)
        elif status == 410:
            log.error("the webhook answered 410 Gone, so nothing more is posted until `serve` starts again")
            self._fail(alert, "status 410", float("inf"))
        else:
            pause = min(int(asked_pause), _LONGEST_PAUSE_SECONDS) if asked_pause.isdecimal() else 1
            self._fail(alert, f"status {status}", pause)

    def _fail(self, alert: Alert, why: str, pause_seconds: float) -> None:
        metrics.WEBHOOK_POSTS.labels("failed").inc()
        self._throttled.warning("cannot post an alert; it will be tried again", why=why)
        self._failures[alert.id] += 1
        backoff = min(2 ** (self._failures[alert.id] - 1), _LONGEST_PAUSE_SECONDS)
        self._retry_at[alert.id] = time.monotonic() + backoff
        self._pause(pause_seconds)

    def _pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)
