def command() -> None:
    """Serve a web page and a JSON API of cost and usage, from a local copy of the summaries."""
    from turnstream import log_format
    from turnstream.settings import Settings
    from turnstream.web.serve.server import serve

    settings = Settings.load()
    log_format.configure(settings.log_level)
    serve(settings)
