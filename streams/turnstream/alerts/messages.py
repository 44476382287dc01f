"""An alert as the body and the headers of a post."""

import base64
import binascii
import hmac
import re
from urllib.parse import urlsplit

import msgspec

from turnstream.errors import TurnstreamError
from turnstream.model.alert import STOPS_AT, Alert
from turnstream.model.money import dollars
from turnstream.settings import PREFIX, Secret

_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
_SLACK_PATH = re.compile(r"/services/T\w+/B\w+/\w+")  # also behind a proxy of the user's
_LEAST_KEY_BYTES = 24


def is_slack(url: str) -> bool:
    parts = urlsplit(url)
    return parts.hostname in _SLACK_HOSTS or bool(_SLACK_PATH.fullmatch(parts.path))


def standard_body(alert: Alert) -> bytes:
    kind = "budget.over" if alert.threshold >= STOPS_AT else "budget.near"
    return msgspec.json.encode({"type": kind, "timestamp": alert.raised_at, "data": alert})


def slack_body(alert: Alert) -> bytes:
    """Users' text goes only in `plain_text`, where Slack reads no mention, link or markup."""
    headline = "Over budget" if alert.threshold >= STOPS_AT else f"{alert.threshold}% of a budget is spent"
    since = f" since {alert.since:%Y-%m-%d %H:%M %Z}" if alert.since else ""
    facts = {
        alert.label: alert.value,
        "Session": alert.session_id,
        "Turn": alert.runtime_job_id,
        "Budget": alert.budget,
        "Spent": f"{dollars(alert.cost_at_least_nano_usd, at_least=True)} of "
        f"{dollars(alert.amount_nano_usd)} a {alert.period}{since}",
    }
    details = "\n".join(f"{name}: {' '.join(fact.split())}" for name, fact in facts.items() if fact)
    blocks = [
        {"type": kind, "text": {"type": "plain_text", "text": text, "emoji": False}}
        for kind, text in (("header", headline), ("section", details))
    ]
    return msgspec.json.encode({"text": headline, "blocks": blocks})


def signing_keys(secret: Secret | None) -> list[bytes]:
    """Two, with a space between, while one replaces the other. Raises `TurnstreamError`."""
    words = secret.get_secret_value().split() if secret else []
    try:
        keys = [base64.b64decode(word.removeprefix("whsec_"), validate=True) for word in words]
    except (binascii.Error, ValueError):
        keys = [b""]
    if any(len(key) < _LEAST_KEY_BYTES for key in keys):
        raise TurnstreamError(
            f"{PREFIX}WEBHOOK_SECRET: expected whsec_ and at least {_LEAST_KEY_BYTES} bytes in base64; "
            'make one with `echo "whsec_$(openssl rand -base64 32)"`'
        )
    return keys


def headers(alert_id: str, seconds: int, body: bytes, keys: list[bytes]) -> dict[str, str]:
    """Those of a Standard Webhook."""
    signed = f"{alert_id}.{seconds}.".encode() + body
    signatures = " ".join(
        f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys
    )
    named = {"Content-Type": "application/json", "webhook-id": alert_id, "webhook-timestamp": str(seconds)}
    return named | ({"webhook-signature": signatures} if keys else {})
