"""`turnstream trajectory-worker`."""


def command() -> None:
    """Run the Temporal worker for the ToolTrajectory workflow."""
    import asyncio
    import signal
    from contextlib import suppress

    from turnstream import log_format
    from turnstream.relay.worker import serve
    from turnstream.settings import Settings

    settings = Settings.load()
    log_format.configure(settings.log_level)

    async def serve_until_signalled() -> None:
        serving = asyncio.create_task(serve(settings))
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, serving.cancel)
        with suppress(asyncio.CancelledError):
            await serving

    asyncio.run(serve_until_signalled())
