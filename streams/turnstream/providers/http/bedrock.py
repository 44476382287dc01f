"""What Bedrock says of a call outside the model's own reply: in headers, and in a stream's last chunk."""

from collections.abc import Mapping
from typing import Any

from turnstream.providers.fields import fields, total

_METRICS = {
    "inputTokens": "inputTokenCount",
    "outputTokens": "outputTokenCount",
    "cacheReadInputTokens": "cacheReadInputTokenCount",
    "cacheWriteInputTokens": "cacheWriteInputTokenCount",
}
_HEADERS = {
    "inputTokens": "x-amzn-bedrock-input-token-count",
    "outputTokens": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokens": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokens": "x-amzn-bedrock-cache-write-input-token-count",
}
METRICS = "amazon-bedrock-invocationMetrics"


def as_claude(record: dict[str, Any]) -> dict[str, Any]:
    """Without the reply's name for the model: the price depends on Bedrock's id, which the request has."""
    if failure := next((key for key in record if key.endswith("Exception")), None):
        return {"type": "error", "error": {"type": failure}}
    record.get("message", record).pop("model", None)
    return record


def counts_in_headers(headers: Mapping[str, str], model: str | None) -> dict[str, Any] | None:
    """Any model's counts, as a Converse reply would give them."""
    counts = {key: int(headers[header]) for key, header in _HEADERS.items() if header in headers}
    return _as_converse(counts | ({"outputTokens": 0} if "embed" in (model or "") else {}))


def counts_in_chunk(chunk: dict[str, Any]) -> dict[str, Any] | None:
    metrics = fields(chunk.get(METRICS))
    return _as_converse({key: metrics[metric] for key, metric in _METRICS.items() if metric in metrics})


def _as_converse(counts: dict[str, int]) -> dict[str, Any] | None:
    if not counts.get("inputTokens"):  # a model that is not billed by the token
        return None
    return {"usage": counts | {"totalTokens": total(*counts.values()) if "outputTokens" in counts else None}}


def price_context(headers: Mapping[str, str]) -> dict[str, str]:
    """InvokeModel's reply names its tier and latency in headers alone."""
    served = {
        "service_tier": headers.get("x-amzn-bedrock-service-tier"),
        "latency": headers.get("x-amzn-bedrock-performanceconfig-latency"),
    }
    return {key: value for key, value in served.items() if value and value not in ("default", "standard")}
