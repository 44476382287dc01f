"""Events as a producer in any language would write them."""


def envelope(kind, job, **fields):
    return {"kind": kind, "runtime_job_id": job, "session_id": "s", "turn_id": "t", "generation": 1, **fields}


def usage(tokens_in=100, tokens_out=10, **more):
    return {"input_includes_cache": True, "input_tokens": tokens_in, "output_tokens": tokens_out, **more}


def observation(job, id, tokens_in=100, tokens_out=10, **fields):
    payload = {"id": id, "usage": usage(tokens_in, tokens_out), **fields}
    return envelope("model_observation", job, observation=payload)


def priced(job, id, tokens_in=100, tokens_out=10, **fields):
    """A call of a model whose list price is 3,000 nano-dollars a token in, and 15,000 out."""
    counts = usage(tokens_in, tokens_out, cache_read_input_tokens=0, cache_write_input_tokens=0)
    return observation(
        job, id, **{"provider": "anthropic", "model": "claude-sonnet-4-5", "usage": counts, **fields}
    )


def transform(job, id, source="cognitive_core", **fields):
    return envelope("context_transform", job, transform={"id": id, "source": source, **fields})


def outcome(job, count, status="completed", **fields):
    return envelope("turn_outcome", job, outcome={"status": status, "observation_count": count, **fields})


def turn(job, calls=2):
    """A whole turn whose calls each take 100 tokens in and 10 out."""
    return [*(observation(job, f"call-{n}", sequence=n) for n in range(calls)), outcome(job, calls)]
