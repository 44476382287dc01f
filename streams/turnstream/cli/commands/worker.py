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
        gc.freeze()  # so that no collection walks through all that was imported
        with exporter.beside_worker(settings, app.owned):
            await app.serve()

    asyncio.run(run())
