import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import Topics
from tests.support.processes import run_cli
from tests.support.serve import Serve
from tests.support.store import plain_sums
from tests.support.summaries import publish, summaries_of, varied_events
from tests.support.waiting import wait_for
from turnstream.local import free_port
from turnstream.store.flattening import FIGURES


def test_it_still_answers_and_says_that_its_data_is_old(environment, tmp_path):
    summaries = summaries_of(varied_events(50))
    publish(Topics(environment).settings, summaries)
    for name in ("serve", "report"):
        assert run_cli(environment | {"TURNSTREAM_DATA_DIR": str(tmp_path / name)}, "report").returncode == 0
    away = environment | {"TURNSTREAM_BROKERS": f"127.0.0.1:{free_port()}"}

    bounds = [row | {exact: None for exact, _ in FIGURES.values()} for row in plain_sums(summaries)]

    def report(name):
        return run_cli(away | {"TURNSTREAM_DATA_DIR": str(tmp_path / name)}, "report")

    with Serve(tmp_path, away, data_dir=tmp_path / "serve") as serve, ThreadPoolExecutor() as threads:
        reports = threads.map(report, ("report", "new"))
        serve.wait_for_rows("/api/usage", bounds)
        assert "cannot reach Kafka" in wait_for(
            lambda: serve.json("/api/usage")["freshness"]["problem"], "why"
        )
        assert serve.json("/api/usage")["freshness"]["is_old"]
        assert b"This data is old" in serve.request("/")[2]
        old, empty = reports
        assert [json.loads(old.stdout)] == bounds
        assert old.returncode == 1 and "this data is old" in old.stderr
        assert (empty.returncode, empty.stdout) == (2, "") and "cannot reach Kafka" in empty.stderr
