import time
from typing import Annotated

import typer

from turnstream.cli.output import complain
from turnstream.errors import TurnstreamError


def command(
    scope: Annotated[
        str, typer.Argument(metavar="label.NAME:VALUE", help="Whose turns, such as label.customer:acme.")
    ],
    expires: Annotated[str, typer.Option(metavar="AGE", help="Such as 30m, 12h, 30d or 52w.")] = "30d",
    hide_costs: Annotated[bool, typer.Option("--hide-costs", help="Show tokens, but no money.")] = False,
) -> None:
    """Print a token with which one customer sees only their own turns, on the page and in the API."""
    from turnstream.reports.periods import parse_age
    from turnstream.reports.query import LABEL, parse_where
    from turnstream.settings import PREFIX, Settings
    from turnstream.web.access import LONG_TOKEN, text_of
    from turnstream.web.serve.tokens import Signer, Viewer

    ((key, (value,)),) = parse_where([scope]).items() if scope.strip() else [("", ("",))]
    if not (key.startswith(LABEL) and value):
        raise TurnstreamError("expected a label and its value, such as label.customer:acme")
    lifetime = parse_age(expires)
    if not lifetime:
        raise TurnstreamError("--expires: expected an age, such as 30m, 12h, 30d or 52w")
    secret = text_of(Settings.load().serve_token)
    if secret is None:
        raise TurnstreamError(f"set {PREFIX}SERVE_TOKEN to the value that `serve` has; it signs the token")
    if len(secret) < LONG_TOKEN:
        complain(
            f"turnstream: {PREFIX}SERVE_TOKEN is so short that a customer could guess it; use a longer one"
        )
    viewer = Viewer(key.removeprefix(LABEL), value, hide_costs, int(time.time() + lifetime.total_seconds()))
    print(Signer(secret).token_of(viewer))
