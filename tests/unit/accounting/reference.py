"""The rules written plainly: keep every accepted event, and work the summary out at the end."""

from datetime import UTC, datetime, timedelta

from tests.unit.accounting.harness import LIST_PRICES

COUNTS = ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_write_input_tokens"]
COUNTS += ["reasoning_output_tokens"]
USAGE = ["input_includes_cache", *COUNTS]
NAMING = ["session_id", "turn_id", "generation"]
PAYLOAD = {"model_observation": "observation", "context_transform": "transform", "turn_outcome": "outcome"}


def meaning(value):
    """Without what says nothing: nulls, empty records, and fields that spell out their default."""
    if not isinstance(value, dict):
        return value
    silent = [("scope", "per_call"), ("auxiliary", False), ("multi_pass", False), ("context_limit_tokens", 0)]
    kept = {name: meaning(field) for name, field in value.items() if (name, field) not in silent}
    return {name: field for name, field in kept.items() if field is not None and field != {}}


def digested(payload):
    """A repeat is told by the fields of the first format."""
    return {name: field for name, field in payload.items() if name != "usage_at_least"}


def replay(timed_events):
    """One job's (event, timestamp) pairs to its summary, its rejects' reasons, and its count of repeats."""
    first = timed_events[0][0]
    accepted, rejects, repeats, closed, conflict = [], [], 0, False, False
    for event, timestamp in timed_events:
        kind = PAYLOAD[event["kind"]]
        payload = meaning(event[kind])
        twins = [p for k, p, _, _ in accepted if k == kind and p.get("id") == payload.get("id")]
        foreign = any(event[name] != first[name] for name in NAMING)
        clashes = any(
            context(e).get(name, value) != value
            for _, _, e, _ in accepted
            for name, value in context(event).items()
        )
        if list(map(digested, twins)) == [digested(payload)] and not foreign and (closed or not clashes):
            repeats += 1
        elif closed:
            rejects.append("late")
        elif twins or foreign or clashes:
            rejects.append("conflict")
            conflict = True
        else:
            at = (
                datetime.fromisoformat(event["occurred_at"])
                if event.get("occurred_at")
                else moment(timestamp)
            )
            accepted.append((kind, payload, event, at))
            counts = [p.get("observation_count") for k, p, _, _ in accepted if k == "outcome"]
            seen = sum(k == "observation" for k, _, _, _ in accepted)
            closed = bool(counts) and counts[0] is not None and seen >= counts[0]
    return summarize(first, accepted, conflict), rejects, repeats


def context(event):
    ids = {name: event[name] for name in ("trace_id", "parent_job_id") if event.get(name)}
    return ids | {("label", name): value for name, value in (event.get("labels") or {}).items()}


def moment(millis):
    return None if millis is None else datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=millis)


def field(call, name):
    return call.get("usage", {}).get(name)


def at_least(call, name):
    """The call's count, else what was certain of it. The input's convention goes with the input."""
    floor, deciding = call.get("usage_at_least", {}), "input_tokens" if name == USAGE[0] else name
    return floor.get(name) if field(call, deciding) is None and deciding in floor else field(call, name)


def added(values):
    return sum(values) if values and None not in values and sum(values) < 2**63 else None


def nulls_first(*values):
    return [(value is not None, value) for value in values]


def by_model(calls):
    def group(call):
        return call.get("model"), call.get("service_tier"), at_least(call, "input_includes_cache")

    entries = []
    for key in sorted({group(call) for call in calls}, key=lambda key: nulls_first(*key)):
        own = [call for call in calls if group(call) == key]
        sums = {
            name: added([at_least(c, name) for c in own if at_least(c, name) is not None]) for name in COUNTS
        }
        hour = added([c["cache_write_1h_input_tokens"] for c in own if "cache_write_1h_input_tokens" in c])
        entry = {
            "model": key[0],
            "service_tier": key[1],
            "call_count": len(own),
            "cache_write_1h_input_tokens": hour,
            **dict.fromkeys(["provider", "priced_as", "cost_at_least_nano_usd"]),
        }
        entries.append(entry | {"usage": {"input_includes_cache": key[2], **sums}})
    return entries


def occupancy(call):
    parts = {True: COUNTS[:1], False: [COUNTS[0], *COUNTS[2:4]]}.get(field(call, "input_includes_cache"), [])
    tokens = [field(call, name) for name in parts]
    if not tokens or None in tokens or call.get("multi_pass") or "context_limit_tokens" not in call:
        return None
    return 100 * sum(tokens) / call["context_limit_tokens"]


def summarize(first, accepted, conflict):
    timed_calls = [(payload, at) for kind, payload, _, at in accepted if kind == "observation"]
    calls = [call for call, _ in timed_calls]
    outcome = next((payload for kind, payload, _, _ in accepted if kind == "outcome"), {})
    promised = outcome.get("observation_count")
    snapshot = any("scope" in call for call in calls)
    reasons = {
        "conflict": conflict or (promised is not None and len(calls) > promised),
        "no_outcome": not outcome,
        "uncertain_outcome": outcome.get("status") == "uncertain",
        "provider_snapshot": snapshot,
        "no_observation_count": promised is None,
        "missing_observations": len(calls) != promised,
        "no_observations": not calls,
    }
    reason = next((name for name, applies in reasons.items() if applies), None)
    usage = dict.fromkeys(USAGE)
    if not reason:
        usage |= {name: added([field(call, name) for call in calls]) for name in COUNTS}
        conventions = {at_least(call, "input_includes_cache") for call in calls}
        usage |= (
            {"input_includes_cache": conventions.pop()} if len(conventions) == 1 else {"input_tokens": None}
        )
    main = [(call, at) for call, at in timed_calls if not call.get("auxiliary")]
    last = sorted(main, key=lambda pair: nulls_first(pair[0].get("sequence"), pair[1]))[-1][0] if main else {}
    cause = outcome.get("failure_cause")
    if not cause and outcome.get("status") == "failed" and "fault_code" not in outcome:
        cause = last.get("failure_cause")
    gathered = {name: value for _, _, event, _ in accepted for name, value in context(event).items()}
    times = sorted(at.astimezone(UTC).isoformat().replace("+00:00", "Z") for *_, at in accepted if at)
    known = sum(None not in (field(call, "input_tokens"), field(call, "output_tokens")) for call in calls)
    return {
        "schema_version": 1,
        "id": first["runtime_job_id"] + "/turn-usage",
        **{name: first[name] for name in ["runtime_job_id", *NAMING]},
        "trace_id": gathered.get("trace_id"),
        "parent_job_id": gathered.get("parent_job_id"),
        "labels": {name[1]: value for name, value in gathered.items() if isinstance(name, tuple)},
        "accounting": "unknown" if reason else "per_call_sum",
        "unknown_reason": reason,
        "call_count": None if reason else len(calls),
        "usage": usage,
        "usage_known_calls": None if snapshot or not calls else known,
        "observed_by_model": by_model([call for call in calls if "scope" not in call]),
        "last_model": last.get("model"),
        "finish_reason": last.get("finish_reason"),
        "context_limit_tokens": last.get("context_limit_tokens"),
        "context_occupancy_percent": occupancy(last),
        "failure_cause": cause,
        "terminal_code": {"incomplete": "model_incomplete"}.get(cause, cause) or outcome.get("fault_code"),
        "status": outcome.get("status", "abandoned"),
        "reported_usage": outcome.get("reported_usage") and dict.fromkeys(USAGE) | outcome["reported_usage"],
        "transform_count": sum(kind == "transform" for kind, *_ in accepted),
        "started_at": times[0] if times else None,
        "ended_at": times[-1] if times else None,
        # These calls name no provider. test_costs.py has those that do.
        "cost_nano_usd": None,
        "cost_at_least_nano_usd": None,
        "price_table": LIST_PRICES.name if any("scope" not in call for call in calls) else None,
    }
