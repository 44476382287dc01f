"""The attributes that are read, in every known spelling, and the words that their values may be."""

from typing import Literal

Role = Literal["model", "embedding", "agent", "tool", "tool_run", "unfinished"]

LABEL_PREFIX = "turnstream.label."

# For each fact, the attributes that state it. The first that a span has wins.
_SPELLINGS = {
    "input": """gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens ai.usage.inputTokens
        ai.usage.promptTokens llm.token_count.prompt ai.usage.tokens""",
    "output": """gen_ai.usage.output_tokens gen_ai.usage.completion_tokens ai.usage.outputTokens
        ai.usage.completionTokens llm.token_count.completion""",
    "cache_read": """gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens
        gen_ai.usage.cache_read_tokens gen_ai.usage.prompt_tokens_details.cached_tokens
        gen_ai.usage.details.cache_read_tokens ai.usage.inputTokenDetails.cacheReadTokens
        gen_ai.usage.details.cache_read_input_tokens gen_ai.usage.input_tokens.cached
        gen_ai.usage.cached_input_tokens ai.usage.cachedInputTokens
        llm.token_count.prompt_details.cache_read""",
    "cache_write": """gen_ai.usage.cache_write.input_tokens gen_ai.usage.cache_creation.input_tokens
        gen_ai.usage.cache_creation_input_tokens gen_ai.usage.cache_write_tokens
        gen_ai.usage.details.cache_write_tokens ai.usage.inputTokenDetails.cacheWriteTokens
        gen_ai.usage.cache_write_input_tokens gen_ai.usage.details.cache_creation_input_tokens
        gen_ai.usage.prompt_tokens_details.cache_creation_tokens gen_ai.usage.input_tokens.cache_write
        llm.token_count.prompt_details.cache_write""",
    "reasoning": """gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens
        gen_ai.usage.details.reasoning_tokens llm.usage.reasoning_tokens
        ai.usage.outputTokenDetails.reasoningTokens ai.usage.reasoningTokens
        gen_ai.usage.completion_tokens_details.reasoning_tokens gen_ai.usage.reasoning_output_tokens
        gen_ai.usage.output_tokens.reasoning llm.token_count.completion_details.reasoning""",
    "total": "gen_ai.usage.total_tokens llm.usage.total_tokens ai.usage.totalTokens llm.token_count.total",
    "reply_usage": "gen_ai.usage.raw",
    "hourly_cache_write": "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
    "compaction_input": "anthropic.usage.compaction.input_tokens",
    "compaction_output": "anthropic.usage.compaction.output_tokens",
    "is_stream": "gen_ai.request.stream gen_ai.request.is_stream",
    "uncached_input": "ai.usage.inputTokenDetails.noCacheTokens",
    "input_audio_tokens": "gen_ai.usage.audio.input_tokens llm.token_count.prompt_details.audio",
    "output_audio_tokens": """gen_ai.usage.audio.output_tokens llm.token_count.completion_details.audio
        gen_ai.usage.completion_tokens_details.audio_tokens""",
    "model": """gen_ai.response.model ai.response.model llm.model_name embedding.model_name
        gen_ai.request.model ai.model.id""",
    "provider": "gen_ai.provider.name llm.provider gen_ai.system ai.model.provider llm.system",
    "host": "server.address gen_ai.openai.api_base",
    "response": "gen_ai.response.id ai.response.id",
    "finish_reason": """gen_ai.response.finish_reasons ai.response.finishReason llm.finish_reason
        gen_ai.completion.0.finish_reason anthropic.message.stop_reason""",
    "service_tier": """openai.response.service_tier gen_ai.openai.response.service_tier
        anthropic.response.service_tier""",
    "asked_tier": """openai.request.service_tier gen_ai.openai.request.service_tier
        gen_ai.request.service_tier""",
    "parameters": "llm.invocation_parameters",
    "refusal_category": "anthropic.message.stop_details.category",
    "error": "error.type",
    "session": "gen_ai.conversation.id session.id",
    "observation_count": "turnstream.observation_count",
    "is_counted": "turnstream.counted",
    "tool": "gen_ai.tool.name tool.name ai.toolCall.name tool_name traceloop.entity.name",
    "agent": "gen_ai.agent.name agent_name",
    "vercel_operation": "ai.operationId",
    "operation": "gen_ai.operation.name",
    "kind": """openinference.span.kind llm.request.type traceloop.span.kind lmnr.span.type
        langfuse.observation.type""",
    "logfire_kind": "logfire.span_type",
    # Claude Code's. These names are so plain that they are believed only on its own spans.
    "claude_kind": "span.type",
    "claude_input": "input_tokens",
    "claude_output": "output_tokens",
    "claude_cache_read": "cache_read_tokens",
    "claude_cache_write": "cache_creation_tokens",
    "claude_speed": "speed",
    "claude_success": "success",
    "claude_status": "status_code",
}
FACTS = {
    attribute: (fact, rank)
    for fact, attributes in _SPELLINGS.items()
    for rank, attribute in enumerate(attributes.split())
}

_ROLES: dict[Role, str] = {
    "model": """chat text_completion generate_content completion llm generation claude_code.llm_request
        ai.generatetext.dogenerate ai.streamtext.dostream ai.generateobject.dogenerate
        ai.streamobject.dostream image audio speech_to_text text_to_speech""",
    "embedding": "embeddings embedding ai.embed.doembed ai.embedmany.doembed",
    "agent": """invoke_agent create_agent invoke_workflow agent_step execute_task agent workflow chain task
        claude_code.interaction ai.generatetext ai.streamtext ai.generateobject ai.streamobject ai.embed
        ai.embedmany ai.workflowagent.stream""",
    "tool": "execute_tool tool ai.toolcall claude_code.tool",
    "tool_run": "claude_code.tool.execution",
    # Logfire announces a span when it starts, with a copy that it hangs below it.
    "unfinished": "pending_span",
}
ROLES = {word: role for role, words in _ROLES.items() for word in words.split()}
KNOWN_SPAN_NAMES = ("claude_code.", "ai.")
"""How the names start that say what a span is."""

_PROVIDERS = {
    "anthropic": "",
    "aws": "bedrock amazon amazon-bedrock bedrock_converse",
    "azure": "az azure-openai azure_ai azure_openai",
    "baseten": "",
    "cerebras": "",
    "cohere": "",
    "databricks": "",
    "deepseek": "",
    "fireworks": "fireworks_ai",
    "google": "gcp gemini vertex vertexai vertex_ai google-vertex google-gla google_genai",
    "groq": "",
    "minimax": "",
    "mistral": "mistral_ai mistralai",
    "moonshotai": "moonshot moonshot_ai",
    "openai": "",
    "openrouter": "",
    "perplexity": "",
    "together": "togetherai together_ai",
    "voyageai": "voyage",
    "x-ai": "xai x_ai",
}
PROVIDERS = {word: id for id, words in _PROVIDERS.items() for word in (id, *words.split())}
"""The price table's id, by what stands before the first dot of a provider's name on a span."""

_FINISH_REASONS = """stop length tool_calls tool_call function_call content_filter error end_turn max_tokens
    stop_sequence tool_use pause_turn refusal safety completed incomplete"""
FINISH_REASONS = frozenset(_FINISH_REASONS.split())
PRICED_TIERS = frozenset({"batch", "flex", "priority", "scale"})
SERVICE_TIERS = PRICED_TIERS | {"auto", "default", "standard", "on_demand"}
PRICE_CONTEXTS = frozenset({"fast", "us", "global", "not_available", "low", "medium", "high"})

# For Anthropic's models, some versions of these libraries leave the cache out of the input.
CACHE_MAY_BE_APART = ("openlit", "logfire", "bedrock", "botocore")
# This one counts a stream's tokens itself if the provider does not, and adds up totals of its own.
ESTIMATES = "openlit"
# This one leaves out a count of 0, and its output always includes reasoning.
OMITS_ZEROS = "pydantic-ai"
# These record a streamed call as two spans, side by side.
SPLITS_STREAMS = ("logfire.openai", "logfire.anthropic")
