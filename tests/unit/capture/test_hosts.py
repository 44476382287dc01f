import pytest
from genai_prices.data import providers

from turnstream.providers.hosts import URL_PATTERNS, provider_at


def test_the_patterns_are_the_price_tables_in_its_order():
    first_with = {}
    for provider in providers:
        first_with.setdefault(provider.api_pattern, provider.id)
    assert list(URL_PATTERNS.items()) == [(id, pattern) for pattern, id in first_with.items()]


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        ("https://api.openai.com/v1/responses", "openai"),
        ("https://acme.openai.azure.com/openai/v1/responses", "azure"),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse", "aws"),
        ("https://us-east5-aiplatform.googleapis.com/v1/projects/p", "google"),
        ("https://router.huggingface.co/groq/v1/chat/completions", "huggingface_groq"),
        ("https://gateway.example/https://api.openai.com/v1/responses", None),
        ("http://127.0.0.1:8000/v1/chat/completions", None),
    ],
)
def test_a_url_names_its_provider(url, provider):
    assert provider_at(url) == provider
