"""Tokens that are signed with `SERVE_TOKEN`: a customer's, and the cookie of whoever has signed in."""

import base64
import hashlib
import hmac
import time

import msgspec


class Viewer(msgspec.Struct, frozen=True, omit_defaults=True):
    """What somebody may see. With no label, that is everything."""

    label: str | None = None
    value: str = ""
    hides_costs: bool = False
    expires_at: int | None = None
    """In seconds since 1970."""

    @property
    def is_customer(self) -> bool:
        return self.label is not None


class Signer:
    """A new `SERVE_TOKEN` ends every token that the old one signed."""

    def __init__(self, serve_token: str) -> None:
        # A customer could test guesses at the secret against their own token, so make each guess slow.
        self._key = hashlib.scrypt(serve_token.encode(), salt=b"turnstream token", n=1 << 14, r=8, p=1)

    def token_of(self, viewer: Viewer) -> str:
        claims = _as_text(msgspec.json.encode(viewer))
        return f"{claims}.{self.signature(claims)}"

    def viewer_of(self, token: str) -> Viewer | None:
        """None for a token that was changed, has expired, or is none of ours."""
        claims, _, signature = token.strip().partition(".")
        if not (token.isascii() and hmac.compare_digest(signature, self.signature(claims))):
            return None
        viewer = msgspec.json.decode(base64.urlsafe_b64decode(f"{claims}=="), type=Viewer)
        return viewer if (viewer.expires_at or 0) > time.time() else None

    def signature(self, text: str) -> str:
        return _as_text(hmac.digest(self._key, text.encode(), "sha256"))


def claims_a_customer(token: str) -> bool:
    """Whoever signed it."""
    return token.startswith(_as_text(b'{"label":'))


def _as_text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
