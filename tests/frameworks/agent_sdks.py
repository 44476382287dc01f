"""The options that keep the agent SDKs' programs to the stand-in provider and to a folder of their own."""

from claude_agent_sdk import ClaudeAgentOptions
from openai_codex import CodexConfig


def claude_options(provider, home, **options):
    environment = {
        "HOME": str(home),
        "CLAUDE_CONFIG_DIR": str(home),
        "ANTHROPIC_BASE_URL": provider.url,
        "ANTHROPIC_API_KEY": "none",
        "ANTHROPIC_AUTH_TOKEN": "",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
    return ClaudeAgentOptions(env=environment, cwd=home, tools=[], model="claude-sonnet-4-5", **options)


def codex_config(provider, home):
    overrides = (
        'model_provider="stand_in"',
        f'model_providers.stand_in={{name="stand-in",base_url="{provider.url}/v1",wire_api="responses"}}',
        "analytics.enabled=false",
        "check_for_update_on_startup=false",
        "features.plugins=false",
        "features.apps=false",
    )
    environment = {"HOME": str(home), "CODEX_HOME": str(home)}
    return CodexConfig(cwd=str(home), env=environment, config_overrides=overrides)
