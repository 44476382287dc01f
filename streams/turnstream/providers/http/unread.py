"""Traffic that reaches a model, or may, and whose usage cannot be read."""

import re
from functools import lru_cache
from typing import Literal
from urllib.parse import urlsplit

from turnstream.providers.hosts import provider_at

# Providers' hosts that also serve their other products, or their customers' own programs.
SHARED_HOSTS = (
    r"https://(?![^/]*(aiplatform|generativelanguage|claude)\.)[^/]*googleapis\.com"
    r"|https?://[^/]*\.(azure-api\.net|cognitiveservices\.azure\.com)(?!(:\d+)?/(openai|anthropic|models)/)"
    r"|https://[^/]*\.modal\.(run|direct)"
)
# Hosts that serve models, and that the price table lacks.
OTHER_MODEL_HOSTS = (
    r"https://bedrock-agent-runtime(-fips)?\.[a-z0-9-]+\.amazonaws\.com"
    r"|https://bedrock-agentcore\.[a-z0-9-]+\.amazonaws\.com/runtimes/"
    r"|https://router\.huggingface\.co/"
)
# What a provider takes by POST without running a model for it there and then.
FREE_PATHS = (
    r"(count[-_]?[tT]okens|computeTokens|input_tokens|/(de)?tokenize[^/]*|/moderations|[/:]cancel|/retrieve)/?$"
    r"|/(files|uploads?|batch(es)?|batchPredictionJobs|vector_stores|fileSearchStores|fine[-_]tuning|tuningJobs"
    r"|organizations?|oauth|token|traces|event_logging|skills|containers|client_secrets|auth_tokens)(/|$)"
    r"|:(batchGenerateContent|asyncBatchEmbedContent)$"
    r"|/(assistants|threads)(/[^/]+)?(/messages(/[^/]+)?)?$"
    r"|^https://([^/]*openai|[^/]*\.azure)\.com/.*conversations(/[^/]+)?(/items)?$"
)
SOCKET_PATHS = r"/(responses|realtime)/?$|BidiGenerateContent"
# A message that asks for one reply, and one that feeds a stream to which the model answers when it likes.
SOCKET_REQUEST = (
    r'"type": ?"response\.create"|"(clientContent|client_content|toolResponse|tool_response)": ?\{'
)
SOCKET_STREAM = r'"type": ?"input_audio_buffer\.|"(realtimeInput|realtime_input)": ?\{'

_MODEL_METHOD = re.compile(
    rb"/google\.(ai\.generativelanguage|cloud\.aiplatform)\.[\w.]+/\w*(Generate(?!Token)|Embed|Predict$)"
    rb"|/xai_api\.(Chat|Sample|Embedder|Image|Video)/(?!Delete|Get(Deferred|Stored))"
)


@lru_cache(maxsize=1024)
def is_model_host(url: str) -> bool:
    if re.match(OTHER_MODEL_HOSTS, url):
        return True
    return provider_at(url) is not None and not re.match(SHARED_HOSTS, url)


@lru_cache(maxsize=1024)
def is_free(url: str) -> bool:
    """For a POST to a model's host. `url` has no query."""
    return bool(re.search(FREE_PATHS, url))


@lru_cache(maxsize=1024)
def host_of(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2].lower()


def socket_use(url: str, message: object) -> Literal["request", "stream"] | None:
    """What a message to a WebSocket is. A path is not enough, since a service's own may be named alike."""
    if not re.search(SOCKET_PATHS, url):
        return "stream" if is_model_host(url) else None
    if isinstance(message, bytes | bytearray):
        message = message.decode(errors="replace")
    if not isinstance(message, str):  # in pieces
        return "stream" if is_model_host(url) else None
    if re.search(SOCKET_STREAM, message):
        return "stream"
    return "request" if re.search(SOCKET_REQUEST, message) else None


@lru_cache(maxsize=1024)
def is_model_method(method: bytes | str) -> bool:
    """Of gRPC."""
    return bool(_MODEL_METHOD.match(method.encode() if isinstance(method, str) else method))
