"""Providers' errors as failure causes. Messages are searched here and go no further."""

import re
from collections.abc import Iterator
from contextlib import suppress
from traceback import walk_tb

from turnstream.model.events import FailureCause
from turnstream.providers.fields import count, fields, name

# Codes, types and class names, in lower case and without punctuation. The most specific cause comes first.
_WORDS: dict[FailureCause, str] = {
    "context_window_exceeded": "contextlengthexceeded contextwindowexceeded modelcontextwindowexceeded",
    "quota_exceeded": "insufficientquota billing billinghardlimitreached usagelimitexceeded "
    "servicequotaexceeded paymentrequired",
    "content_filtered": "contentfilter contentpolicyviolation contentfilterfinishreason",
    "incomplete": "lengthfinishreason maxoutputtokens",
    "rate_limited": "ratelimit ratelimitexceeded throttling resourceexhausted toomanyrequests",
    "overloaded": "overloaded serveroverloaded serverisoverloaded unavailable serviceunavailable "
    "modelnotready",
    "authentication": "authentication authenticationfailed invalidapikey permission permissiondenied "
    "unauthorized unauthenticated accessdenied unrecognizedclient expiredtoken nocredentials credentials",
    "timeout": "timeout apitimeout modeltimeout deadlineexceeded readtimeout connecttimeout",
    "connection": "connection apiconnection clientconnection transport protocol httpconnectionfailed "
    "responsestreamdisconnected responsestreamconnectionfailed responsetoomanyfailedattempts "
    "connectionclosed responsestreaming incompleteread chunkedencoding clientpayload",
    "invalid_response": "apiresponsevalidation unknownapiresponse decoding",
    "invalid_request": "invalidrequest badrequest invalidargument invalidprompt validation notfound "
    "resourcenotfound requesttoolarge failedprecondition",
    "provider_error": "server internal internalserver model modelstream",
}
_CAUSES = {word: cause for cause, words in _WORDS.items() for word in words.split()}
_STATUSES: dict[int, FailureCause] = {
    401: "authentication",
    402: "quota_exceeded",
    403: "authentication",
    408: "timeout",
    429: "rate_limited",
    503: "overloaded",
    504: "timeout",
    529: "overloaded",
}
# These two arrive as plain invalid requests, and only the message tells.
_PHRASES: dict[FailureCause, re.Pattern[str]] = {
    "context_window_exceeded": re.compile(
        r"(prompt|input) is too long|maximum context length|exceeds? (the )?context (window|limit)"
        r"|exceeds the maximum number of tokens",
        re.IGNORECASE,
    ),
    "quota_exceeded": re.compile("credit balance is too low", re.IGNORECASE),
}
_CLIENT_PACKAGES = frozenset(
    {"openai", "anthropic", "google", "botocore", "litellm", "claude_agent_sdk"}
    | {"httpx", "httpx2", "httpcore", "httpcore2", "aiohttp", "requests", "urllib3"}
)
_MODEL_SDKS = ("openai.", "anthropic.", "google.genai.")
_MOST_LINKED = 32
# The statuses with which nothing is served, and the codes and types that only they carry.
_REFUSED_STATUSES = frozenset({401, 403, 404, 413, 429, 529})
_REFUSED_CODES = frozenset(
    {"authentication_error", "invalid_api_key", "permission_error", "not_found_error", "model_not_found"}
    | {
        "request_too_large",
        "rate_limit_error",
        "rate_limit_exceeded",
        "insufficient_quota",
        "overloaded_error",
    }
)


def cause_of_error(
    error: object, status: object = None, default: FailureCause = "provider_error"
) -> FailureCause:
    """The cause in an error object or code from a response or a stream."""
    return _most_specific({*_clues(error), *_status_clues(status)}) or default


def is_refusal(error: object, status: int | None = None) -> bool:
    """Whether an error that came in place of a reply shows that nothing was served."""
    if status is not None:
        return status in _REFUSED_STATUSES
    outer = fields(error)
    clues = [record.get(key) for record in (outer, fields(outer.get("error"))) for key in ("code", "type")]
    return any(name(clue) in _REFUSED_CODES or count(clue) in _REFUSED_STATUSES for clue in clues)


def failure_cause(error: BaseException) -> FailureCause:
    """Why a model call failed, from the exception that its SDK raised, or one raised from that."""
    return next(filter(None, map(provider_cause, linked(error))), "other")


def provider_cause(error: BaseException) -> FailureCause | None:
    """None unless this exception itself could have come from a call to a provider."""
    kinds = type(error).__mro__
    packages = {str(kind.__module__).partition(".")[0] for kind in kinds}
    found: set[FailureCause | None] = set()
    with suppress(Exception):  # any attribute may be a property that raises
        if "starlette" not in packages:  # its status is the agent's own answer, not a provider's
            found.update(_status_clues(getattr(error, "status_code", None)))
    if not (found or packages & _CLIENT_PACKAGES or isinstance(error, TimeoutError | ConnectionError)):
        return _cause_within_sdk(error)
    found.update(_by_word(kind.__name__) for kind in kinds)
    with suppress(Exception):
        found.update(_clues(error))
        found.update(_clues(getattr(error, "body", None)))
        response = fields(getattr(error, "response", None))
        found.update(_clues(response.get("Error")))
        boto_status = fields(response.get("ResponseMetadata")).get("HTTPStatusCode")
        found.update(_status_clues(response.get("status_code") or boto_status))
    return _most_specific(found) or "provider_error"


def _cause_within_sdk(error: BaseException) -> FailureCause | None:
    """An SDK that parses a reply lets the parser's own error through, and by then the call is paid for."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__))
    if isinstance(error, Exception) and any(module.startswith(_MODEL_SDKS) for module in modules):
        return "invalid_response" if isinstance(error, ValueError) else "other"
    return None


def linked(error: BaseException) -> list[BaseException]:
    """The exception, those that led to it, and the members of any group among them."""
    found = [error]
    for one in found:
        members = one.exceptions if isinstance(one, BaseExceptionGroup) else ()
        for other in (*members, one.__cause__, one.__context__):
            if other is not None and len(found) < _MOST_LINKED and all(other is not seen for seen in found):
                found.append(other)
    return found


def _clues(error: object) -> Iterator[FailureCause | None]:
    yield _by_word(error)
    outer = fields(error)
    for record in (outer, fields(outer.get("error"))):
        for key in ("code", "Code", "type", "status"):
            yield _by_word(record.get(key))
            yield from _status_clues(record.get(key))
        if isinstance(message := record.get("message") or record.get("Message"), str):
            yield from (cause for cause, phrase in _PHRASES.items() if phrase.search(message, 0, 500))


def _status_clues(value: object) -> Iterator[FailureCause]:
    if 400 <= (status := count(value) or 0) < 600:
        yield _STATUSES.get(status, "invalid_request" if status < 500 else "provider_error")


def _by_word(value: object) -> FailureCause | None:
    word = re.sub("[^a-z]", "", (name(value) or "").lower())
    return _CAUSES.get(word.removesuffix("exception").removesuffix("error"))


def _most_specific(found: set[FailureCause | None]) -> FailureCause | None:
    return next((cause for cause in _WORDS if cause in found), None)
