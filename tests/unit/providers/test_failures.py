import anthropic
import httpx2
import openai
import pytest

from turnstream import failure_cause

REQUEST = httpx2.Request("POST", "http://127.0.0.1/")


def refusal(kind, status, **error):
    body = error if kind.__module__.startswith("openai") else {"type": "error", "error": error}
    return kind("text", response=httpx2.Response(status, request=REQUEST), body=body)


def shaped(module, **attributes):
    """An exception like those of an SDK that the tests do not install."""
    return type("ClientError", (Exception,), {"__module__": module, **attributes})()


def boto(code, message=""):
    return shaped("botocore.exceptions", response={"Error": {"Code": code, "Message": message}})


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (refusal(openai.RateLimitError, 429, code="rate_limit_exceeded"), "rate_limited"),
        (refusal(openai.RateLimitError, 429, code="insufficient_quota"), "quota_exceeded"),
        (refusal(openai.BadRequestError, 400, code="context_length_exceeded"), "context_window_exceeded"),
        (refusal(openai.BadRequestError, 400, code="content_filter"), "content_filtered"),
        (refusal(openai.NotFoundError, 404), "invalid_request"),
        (refusal(openai.AuthenticationError, 401, type="invalid_request_error"), "authentication"),
        (refusal(openai.InternalServerError, 500), "provider_error"),
        (openai.APITimeoutError(REQUEST), "timeout"),
        (openai.APIConnectionError(request=REQUEST), "connection"),
        (refusal(anthropic.APIStatusError, 200, type="overloaded_error"), "overloaded"),
        (refusal(anthropic.APIStatusError, 529), "overloaded"),
        (
            refusal(anthropic.BadRequestError, 400, message="prompt is too long: 9 > 8"),
            "context_window_exceeded",
        ),
        (refusal(anthropic.BadRequestError, 400, message="Your credit balance is too low"), "quota_exceeded"),
        (boto("ThrottlingException"), "rate_limited"),
        (boto("ValidationException", "Input is too long for requested model."), "context_window_exceeded"),
        (shaped("google.genai.errors", code=429, status="RESOURCE_EXHAUSTED"), "rate_limited"),
        (httpx2.RemoteProtocolError("cut"), "connection"),
        (httpx2.ReadTimeout("slow"), "timeout"),
        (TimeoutError(), "timeout"),
        (ExceptionGroup("tasks", [KeyError(), ConnectionResetError()]), "connection"),
        (ValueError("rate_limit"), "other"),
        (shaped("starlette.exceptions", status_code=429), "other"),
        (shaped("openai", body=property(lambda _: 1 / 0)), "provider_error"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_the_cause_of_an_exception(error, cause):
    assert failure_cause(error) == cause


def test_a_wrapped_error_keeps_its_cause_even_in_a_cycle():
    outer, inner = RuntimeError(), openai.APITimeoutError(REQUEST)
    outer.__cause__, inner.__context__ = inner, outer
    assert failure_cause(outer) == "timeout"
