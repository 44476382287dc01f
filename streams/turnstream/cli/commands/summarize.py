from turnstream.cli import files, output, views


def command(
    paths: files.Files = None,
    formats: files.Formats = None,
    labels: files.Labels = None,
    provider: files.Provider = None,
) -> None:
    """Account for the turns in files, with no broker. Exits 1 if a line was rejected."""
    from turnstream.cli.summarizing import summaries
    from turnstream.model.summary import with_datetimes

    problems = files.Problems()
    batches = summaries(
        paths or [],
        formats or [],
        problems,
        labels=files.parse_labels(labels),
        provider=provider,
        beside_results=True,
    )
    output.show(([views.as_json(with_datetimes(one)) for one in batch] for batch in batches), views.SUMMARY)
    problems.exit_if_any()
