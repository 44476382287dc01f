import shlex

import pytest

from turnstream.providers.http import unread
from turnstream.providers.programs import kind_of_command

BEDROCK = "https://bedrock-agent-runtime.us-east-1.amazonaws.com"


@pytest.mark.parametrize(
    ("url", "is_doubted"),
    [
        ("https://api.mistral.ai/v1/conversations", True),
        ("https://api.openai.com/v1/something-new", True),
        ("https://api.openai.com/v1/realtime/calls", True),
        (f"{BEDROCK}/retrieveAndGenerate", True),
        (f"{BEDROCK}/agents/a/agentAliases/b/sessions/c/text", True),
        (f"{BEDROCK}/rerank", True),
        ("https://acme.cloud.databricks.com/serving-endpoints/x/invocations", True),
        ("https://api.cloudflare.com/client/v4/accounts/1/ai/run/@cf/meta/llama", True),
        ("https://api.cohere.com/v1/generate", True),
        ("https://generativelanguage.googleapis.com/v1beta/models/g:generateAnswer", True),
        ("https://acme.cognitiveservices.azure.com/openai/v1/new", True),
        ("https://api.openai.com/v1/conversations/c/items", False),
        ("https://api.openai.com/v1/files", False),
        ("https://api.openai.com/v1/moderations", False),
        ("https://api.openai.com/v1/threads/t/messages", False),
        ("https://api.openai.com/v1/traces/ingest", False),
        ("https://api.openai.com/v1/responses/r/cancel", False),
        ("https://api.anthropic.com/v1/messages/count_tokens", False),
        ("https://api.anthropic.com/v1/messages/batches", False),
        ("https://generativelanguage.googleapis.com/upload/v1beta/files", False),
        (f"{BEDROCK}/knowledgebases/k/retrieve", False),
        ("https://oauth2.googleapis.com/token", False),
        ("https://sheets.googleapis.com/v4/spreadsheets", False),
        ("https://acme.azure-api.net/orders", False),
        ("https://api.cloudflare.com/client/v4/zones", False),
        ("https://example.com/v1/anything", False),
    ],
)
def test_a_post_to_a_providers_host_is_doubted_unless_it_is_free(url, is_doubted):
    assert (unread.is_model_host(url) and not unread.is_free(url)) == is_doubted


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("git commit -m 'ask claude'", "harmless"),
        ("git log 2>&1 | grep codex > out.txt && ls", "harmless"),
        ("claude --version", "harmless"),
        ("ollama list", "harmless"),
        ("/usr/local/bin/claude -p hi", "agent"),
        ("cd repo && KEY=1 codex exec hi", "agent"),
        ("bash -lc 'cat notes | llm summarise'", "agent"),
        ("npx -y @anthropic-ai/claude-code@latest -p hi", "agent"),
        ("timeout 60 gemini -p hi", "agent"),
        ("curl -s https://api.openai.com/v1/responses -d @body", "agent"),
        ("python worker.py", "unknown"),
        ("sh script.sh", "unknown"),
        ("echo $(./tool)", "unknown"),
    ],
)
def test_a_command_is_known_as_a_script_and_as_words(command, kind):
    assert kind_of_command([command]) == kind_of_command(["/bin/sh", "-c", command]) == kind
    if not {"&", "$"} & set(command):
        assert kind_of_command(shlex.split(command)) == kind
