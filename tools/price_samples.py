"""Prices recorded replies, and says why some have no cost: `python tools/price_samples.py FOLDER`.

The folder is that of check_samples.py. Its replies do not say who served them, so `served_by` tells that
from their shape and their model's name, which the product never does. Each cost is compared with
`calc_price` on that library's own reading of the reply. Exits 1 if the two read alike and price otherwise.
"""

import argparse
import json
import sys
import warnings
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from check_samples import EXTRACTED, read
from genai_prices import Usage, calc_price

from turnstream.accounting.calls import line_of_call
from turnstream.model.times import to_millis
from turnstream.pricing.loading import load_prices
from turnstream.pricing.offers import context_of

NOW = datetime.now(UTC)
BY_API = {"anthropic": "anthropic", "gemini": "google", "bedrock": "aws"}
BY_NAME = {
    ("gpt-oss", "zai-", "qwen-3"): "cerebras",
    ("gpt-", "o1", "o3", "o4"): "openai",
    ("openai.",): "aws",
    ("mistral-", "magistral", "pixtral"): "mistral",
    ("deepseek-",): "deepseek",
    ("gemini-",): "google",
    ("claude-",): "anthropic",
    ("glm-",): "zai",
}


def served_by(row, model):
    usage = row["body"].get("usage") or {}
    if "queue_time" in usage:
        return "groq"
    if row["api"] in BY_API or ":" in model:  # a colon is Ollama's
        return BY_API.get(row["api"])
    if "/" in model:
        return "openrouter"
    return next((provider for starts, provider in BY_NAME.items() if model.startswith(starts)), None)


def lines_of(prices, row):
    body, format = [json.dumps(row["body"]).encode()], row["api"].replace("_", "-")
    provider = served_by(row, read(format, body)[0][0].model or "")
    calls, _ = read(format, body, provider)
    return calls, [line_of_call(call, to_millis(NOW), prices) for call in calls]


def judge(prices, row):
    calls, lines = lines_of(prices, row)
    if not calls[0].model:
        return "null: the recording has no model"
    for line in lines:
        if line.cost_unknown_reason:
            return f"null ({line.cost_unknown_reason}) at {line.provider}: {', '.join(line.cost_missing)}"
    if lines[0].cost_source == "stated":
        return "priced, as the reply states"
    cost = sum(line.cost_at_least_nano_usd for line in lines)
    own, theirs = calls[0], row["extracted"]
    context = dict(context_of(own.service_tier, own.price_context))
    try:
        reference = calc_price(
            Usage(**theirs),
            own.model,
            provider_id=own.provider,
            price_context=context,
            genai_request_timestamp=NOW,
        )
    except (LookupError, ValueError):
        return "priced, where calc_price refuses the name or its own reading"
    if cost == round(reference.total_price * 10**9):
        return "priced, as by calc_price"
    sources, place = prices.sources(own.provider, own.model, own.service_tier, own.price_context)
    if sources.listing.is_corrected or sources.resolve(place, to_millis(NOW)).adjustments:
        return "priced, by our corrections"
    ours = {name: getattr(own.usage, field) or 0 for field, name in EXTRACTED.items()} | (
        own.billed_units or {}
    )
    if len(calls) > 1 or any(count != theirs.get(name, 0) for name, count in ours.items()):
        return "priced, with counts that the library does not read"
    return "FAILED: priced otherwise than by calc_price"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    lines = (parser.parse_args().folder / "provider-usage/usages.jsonl").read_text().splitlines()
    prices = load_prices()
    warnings.simplefilter("ignore")
    verdicts = Counter(judge(prices, json.loads(line)) for line in lines)
    for verdict, count in sorted(verdicts.items()):
        print(f"{count:5}  {verdict}")
    priced = sum(count for verdict, count in verdicts.items() if verdict.startswith("priced"))
    print(f"{priced} of {len(lines)} replies are priced ({priced / len(lines):.0%})")
    sys.exit(any(verdict.startswith("FAILED") for verdict in verdicts))


if __name__ == "__main__":
    main()
