from typing import Annotated, Literal

import typer


def command(
    only: Annotated[Literal["accounting", "relay"] | None, typer.Option(help="Run just this agent.")] = None,
) -> None:
    """Run the accounting, and the Temporal relay if it is set up. Creates missing topics."""
    import asyncio
    import gc

    from turnstream import logs
    from turnstream.settings import Settings

    settings = Settings.load()
    logs.configure(settings.log_level)

    async def run() -> None:
        from turnstream.app import build
        from turnstream.monitoring import exporter

        app = build(settings, only)
        # A batch makes thousands of short-lived tuples and no cycles; the default would collect many times.
        gc.freeze()
        gc.set_threshold(100_000)
        with exporter.beside_worker(settings, app.owned):
            await app.serve()

    asyncio.run(run())
