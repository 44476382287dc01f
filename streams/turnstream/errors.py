"""The error that a person can act on."""


class TurnstreamError(Exception):
    """Its message names the cause and the remedy in one line, and holds no secret and no content."""


class BadQuery(TurnstreamError):
    """The question is malformed, or too large to answer."""
