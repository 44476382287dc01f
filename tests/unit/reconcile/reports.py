"""Made-up reports, in each format, of the same use: on each day, one model's calls."""

import json
from datetime import UTC, datetime, timedelta

DAYS = ("2026-11-02", "2026-11-03")
# A call takes 1,000 fresh tokens, reads 2,000 from the cache and gives 100.
CALLS = 10


def seconds(day, later=0):
    return int((datetime.fromisoformat(day).replace(tzinfo=UTC) + timedelta(days=later)).timestamp())


def csv_of(rows):
    return "".join(",".join(map(str, line)) + "\n" for line in [rows[0], *(row.values() for row in rows)])


def console_tokens(days=DAYS, calls=CALLS):
    counts = {"no_cache": 1000 * calls, "cache_write_5m": 0, "cache_write_1h": 0, "cache_read": 2000 * calls}
    about = {"model_version": "claude-sonnet-4-5-20250929", "api_key": "key", "context_window": "≤ 200k"}
    inputs = {f"usage_input_tokens_{part}": count for part, count in counts.items()}
    return csv_of(
        [{"usage_date_utc": day, **about, **inputs, "usage_output_tokens": 100 * calls} for day in days]
    )


def console_costs(usd_by_day, searches=None):
    rows = [(day, "Claude Sonnet 4.5", usd, "token") for day, usd in usd_by_day.items()]
    rows += [(DAYS[0], "--", searches, "web_search")] if searches else []
    return csv_of(
        [dict(zip(("usage_date_utc", "model", "cost_usd", "cost_type"), row, strict=True)) for row in rows]
    )


def anthropic_page(result, days=DAYS):
    def iso(day, later):
        return f"{datetime.fromtimestamp(seconds(day, later), UTC):%FT%TZ}"

    buckets = [{"starting_at": iso(day, 0), "ending_at": iso(day, 1), "results": [result]} for day in days]
    return json.dumps({"data": buckets, "has_more": False})


ANTHROPIC_USAGE = {
    "model": "claude-sonnet-4-5-20250929",
    "uncached_input_tokens": 9000,
    "cache_creation": {"ephemeral_5m_input_tokens": 600, "ephemeral_1h_input_tokens": 400},
    "cache_read_input_tokens": 20_000,
    "output_tokens": 1000,
    "server_tool_use": {"web_search_requests": 0},
}
ANTHROPIC_COST = {"model": "claude-sonnet-4-5-20250929", "amount": "5.1", "currency": "USD"}


def openai_page(*results, days=DAYS):
    buckets = [{"start_time": seconds(day), "end_time": seconds(day, 1), "results": results} for day in days]
    return json.dumps({"object": "page", "data": buckets})


def openai_csv(result):
    times = [{"start_time": seconds(day), "end_time": seconds(day, 1)} for day in DAYS]
    idle = f"{seconds(DAYS[-1], 1)},{seconds(DAYS[-1], 2)}\n"
    return csv_of([one | result for one in times]) + idle


def openai_usage(model="gpt-4o-2024-08-06"):
    counts = {"input_tokens": 30_000, "input_cached_tokens": 20_000, "output_tokens": 1000}
    return {"model": model, "num_model_requests": CALLS, **counts}


def openai_cost(usd=0.06, item="evals | gpt-4o-2024-08-06, input"):
    return {"amount": {"value": usd, "currency": "usd"}, "line_item": item}


def openrouter_calls(day=DAYS[0], calls=CALLS):
    figures = {"cost_total": 0.004, "cost_cache": -0.001, "byok_usage_inference": 0.0011}
    figures |= {"tokens_prompt": 3000, "tokens_completion": 100, "tokens_cached": 2000}
    about = {"created_at": "00:00.0", "model_permaslug": "anthropic/claude-4.5-sonnet-20250929"}
    ids = (f"gen-{seconds(day) + 36_000 + number}-x" for number in range(calls))
    return csv_of([{"generation_id": id, **about, **figures} for id in ids])


def openrouter_days():
    figures = {"usage": 0.05, "byok_usage_inference": 0.001, "requests": CALLS, "prompt_tokens": 30_000}
    rows = [
        {"date": f"{day} 00:00:00", "model": "openai/gpt-4o", **figures, "completion_tokens": 1000}
        for day in DAYS
    ]
    return json.dumps({"data": rows})


def saved(folder, *texts):
    paths = [folder / f"report-{n}.{'json' if text[0] == '{' else 'csv'}" for n, text in enumerate(texts)]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths
