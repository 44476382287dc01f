"""Signing in to Amazon MSK with IAM: SASL/OAUTHBEARER, whose token is a request that AWS's library signs."""

import os
import re
import time
from functools import cache
from typing import Any

from turnstream.errors import TurnstreamError

MECHANISM = "AWS_MSK_IAM"  # as Java's client names it

_REGION_IN_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_REUSED_SECONDS = 60
_RETRY_SECONDS = 10


def with_iam(properties: dict[str, Any], brokers: str, *, signing: bool = True) -> dict[str, Any]:
    """`properties` in librdkafka's terms. Raises `TurnstreamError`, and may block to find credentials."""
    if str(properties.get("sasl.mechanism")).upper() != MECHANISM:
        return properties
    signer = _signer(_region(brokers))
    properties = {"security.protocol": "SASL_SSL", **properties, "sasl.mechanism": "OAUTHBEARER"}
    if signing:
        signer.renew()  # here, a failure can be explained
        properties["oauth_cb"] = signer.token
    return properties


def _region(brokers: str) -> str:
    if named := _REGION_IN_HOST.search(brokers):
        return named[1]
    if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        return region
    raise TurnstreamError(f"{MECHANISM}: the brokers' names do not show their region; set AWS_REGION")


class _Signer:
    """Shared by a process's clients, since finding credentials can take requests of its own."""

    def __init__(self, region: str) -> None:
        try:
            from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
        except ImportError:
            raise TurnstreamError(
                f"{MECHANISM} needs the msk extra: install turnstream[msk] or turnstream-client[msk]"
            ) from None
        if os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE") and not os.environ.get("AWS_ROLE_SESSION_NAME"):
            # AWS's library would name each session anew, and MSK refuses a change of name on a connection.
            os.environ["AWS_ROLE_SESSION_NAME"] = "turnstream"
        self._generate = generate_auth_token
        self._region = region
        self._token = "", 0.0
        self._renew_at = 0.0

    def renew(self) -> None:
        if time.time() < self._renew_at:
            return
        try:
            token, expiry_ms = self._generate(self._region)
        except Exception as error:  # with no credentials at all, that is an AttributeError
            raise TurnstreamError(
                f"{MECHANISM}: cannot get AWS credentials ({type(error).__name__}); "
                "check this process's role, AWS_PROFILE or AWS_ACCESS_KEY_ID"
            ) from None
        self._token, self._renew_at = (token, expiry_ms / 1000), time.time() + _REUSED_SECONDS

    def token(self, _config: str) -> tuple[str, float]:
        """With its expiry. librdkafka calls this on its own thread, where an exception reaches nobody."""
        try:
            self.renew()
        except TurnstreamError:
            return self._token[0], time.time() + _RETRY_SECONDS
        return self._token


_signer = cache(_Signer)
