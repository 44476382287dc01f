"""Which provider serves a URL, and from which region.

The ids and `URL_PATTERNS` are those of genai-prices (MIT), which is too large for the client package to
import. A test holds them equal.
"""

import re
from functools import lru_cache

# The first match wins.
URL_PATTERNS = {
    "anthropic": r"https://(api\.anthropic\.com|claude\.googleapis\.com)(?:[:/?#]|$)",
    "arcee": r"https://api\.arcee\.ai(?:/|$)",
    "avian": r"https://api\.avian\.io",
    "aws": r"https://bedrock-runtime\.[a-z0-9-]+\.amazonaws\.com(/|$)",
    "azure": r"(https?://)?([^.]*\.)?(?:openai\.azure\.com|azure-api\.net"
    r"|cognitiveservices\.azure\.com|services\.ai\.azure\.com)",
    "baseten": r"https://inference\.baseten\.co(?:/|$)",
    "cerebras": r"https://api\.cerebras\.ai",
    "cloudflare": r"https://api\.cloudflare\.com/client/v4/accounts/[^/]+/ai(?:/|$)",
    "cohere": r"https://api\.cohere\.(?:ai|com)",
    "cursor": r"https://api\.cursor\.com",
    "databricks": r"https://[^/]+\.(?:cloud\.databricks\.com|azuredatabricks\.net|gcp\.databricks\.com)"
    r"/(?:serving-endpoints|ai-gateway)(?:/|$)",
    "deepseek": r"https://api\.deepseek\.com",
    "doubleword": r"https://api\.doubleword\.ai",
    "elevenlabs": r"https://api\.(?:(?:us|eu\.residency|in\.residency|sg\.residency)\.)?"
    r"elevenlabs\.io(?:/|$)",
    "fireworks": r"https://api\.fireworks\.ai",
    "github-copilot": r"https://api\.githubcopilot\.com",
    "google": r"https://(?!claude\.googleapis\.com(?:[:/?#]|$))([^/?#]*\.)?googleapis\.com(?:[:/?#]|$)",
    "groq": r"https://api\.groq\.com",
    "huggingface_cerebras": r"https://router\.huggingface\.co/cerebras",
    "huggingface_fireworks-ai": r"https://router\.huggingface\.co/fireworks-ai",
    "huggingface_groq": r"https://router\.huggingface\.co/groq",
    "huggingface_hyperbolic": r"https://router\.huggingface\.co/hyperbolic",
    "huggingface_nebius": r"https://router\.huggingface\.co/nebius",
    "huggingface_novita": r"https://router\.huggingface\.co/novita",
    "huggingface_nscale": r"https://router\.huggingface\.co/nscale",
    "huggingface_ovhcloud": r"https://router\.huggingface\.co/ovhcloud",
    "huggingface_publicai": r"https://router\.huggingface\.co/publicai",
    "huggingface_sambanova": r"https://router\.huggingface\.co/sambanova",
    "huggingface_together": r"https://router\.huggingface\.co/together",
    "meta": r"https://api\.meta\.ai(?:/|$)",
    "minimax": r"https://api\.minimax(i)?\.(?:com|io)",
    "mistral": r"https://api\.mistral\.ai",
    "modal": r"https://[^/]+\.modal\.(?:run|direct)(?:/|$)",
    "moonshotai": r"https://api\.moonshot\.",
    "novita": r"https://api\.novita\.ai",
    "openai": r"https://api\.openai\.com",
    "openrouter": r"https://(api\.)?openrouter\.ai",
    "ovhcloud": r"https://oai\.endpoints\.kepler\.ai\.cloud\.ovh\.net",
    "perplexity": r"https://api\.perplexity\.ai",
    "quicksilverpro": r"https://api\.quicksilverpro\.io",
    "together": r"https://api\.together\.xyz",
    "typesafe": r"https://api\.typesafe\.ai",
    "voyageai": r"https://api\.voyageai\.com",
    "x-ai": r"https://api\.x\.ai",
    "zai": r"https://api\.z\.ai",
    "zhipuai": r"https://open\.bigmodel\.cn",
}
# Hosts that name a region. The price table lacks some of them.
REGIONAL_PATTERNS = (
    ("openai", r"https://(?P<region>[a-z]+)\.api\.openai\.com(?:[:/]|$)"),
    ("mistral", r"https://api\.(?P<region>[a-z]+)\.mistral\.ai(?:[:/]|$)"),
    (
        "aws",
        r"https://(?:[a-z0-9-]+\.)?bedrock-(?:runtime|mantle)(?:-fips)?\.(?P<region>[a-z0-9-]+)"
        r"\.(?:(?:vpce\.)?amazonaws\.com|api\.aws)(?:[:/]|$)",
    ),
    (
        "google",
        r"https://[^/]*aiplatform\.[^/]*googleapis\.com(?::\d+)?/.*/locations/(?P<region>[a-z0-9-]+)/",
    ),
    ("google", r"https://(?P<region>[a-z0-9-]+)-aiplatform\.googleapis\.com(?:[:/]|$)"),
    ("google", r"https://aiplatform\.(?:(?P<region>[a-z]+)\.rep\.)?googleapis\.com(?:[:/]|$)"),
)


def provider_at(url: str) -> str | None:
    """The price table's id for whoever answers at a URL such as `https://api.x.ai/v1`."""
    return _served_at(url)[0]


def region_at(url: str) -> str | None:
    """For `price_context`. None for a provider's ordinary host."""
    return _served_at(url)[1]


def place_of(provider: str | None, region: str | None, model: str | None) -> dict[str, str]:
    """The part of a request's `price_context` that says where it is served."""
    place = {"region": region} if region else {}
    if provider == "aws" and model:  # a reply may name the model without its profile
        place["profile"] = "global" if "global." in model else "regional"
    return place


@lru_cache(maxsize=1024)
def _served_at(url: str) -> tuple[str | None, str | None]:
    for provider, pattern in REGIONAL_PATTERNS:
        if found := re.match(pattern, url):
            return provider, (found["region"] or "global")[:64]
    return next((id for id, pattern in URL_PATTERNS.items() if re.match(pattern, url)), None), None
