from turnstream.tuning import collect_seldom


def command() -> None:
    """Take events and OpenTelemetry traces over HTTP, and write them to Kafka."""
    import asyncio

    from turnstream import log_format
    from turnstream.settings import Settings
    from turnstream.web.gateway.server import Gateway

    settings = Settings.load()
    log_format.configure(settings.log_level)
    gateway = Gateway(settings)
    collect_seldom()
    asyncio.run(gateway.serve())
