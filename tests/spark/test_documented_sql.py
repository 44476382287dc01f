"""`make spark`: the SQL of docs/reference/books.md in real PySpark, which has an environment of its own."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.books import PAGE, SQL, WITH_SPARK, assert_equal_to_report, printed, send, varied_history
from tests.support.cluster import Topics
from turnstream.local.jvm import jars
from turnstream.local.programs import conda_program

pytestmark = [pytest.mark.spark, pytest.mark.timeout(1200)]

PYTHON = Path(__file__).parents[2] / ".venv/spark/bin/python"
HOST = "127.0.0.1"


def in_spark(url, folder):
    delta = jars(re.search(r"`(io\.delta:.+?)`", PAGE)[1]).glob("delta-*.jar")
    options = {
        "spark.driver.extraClassPath": os.pathsep.join(map(str, delta)),
        "spark.driver.host": HOST,
        "spark.driver.bindAddress": HOST,
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.databricks.delta.snapshotPartitions": 2,
    }
    words = [f"--conf={name}={value}" for name, value in options.items()]
    variables = {
        "JAVA_HOME": str(
            conda_program("java", "openjdk=21").resolve().parents[1]
        ),  # the newest that it runs on
        "SPARK_LOCAL_IP": HOST,
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "PYSPARK_PYTHON": str(PYTHON),
        "PYSPARK_SUBMIT_ARGS": shlex.join(["--master=local[2]", *words, "pyspark-shell"]),
    }
    script = f"url, sql = {url!r}, {SQL!r}\n{WITH_SPARK}\nimport json\nprint(json.dumps(rows, default=str))"
    run = subprocess.run(
        [PYTHON, "-c", script], cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr[-4000:]
    return json.loads(run.stdout.splitlines()[-1])


def test_spark_gives_the_reports_figures(environment, tmp_path):
    url, settings = str(tmp_path / "archive"), Topics(environment).settings
    for seed in range(2):
        for kind, records in zip(("summaries", "revisions"), varied_history(500, seed), strict=True):
            send(settings, kind, records)
            printed(environment | {"TURNSTREAM_ARCHIVE_URL": url}, "archive", "--once")
    environment["TURNSTREAM_DATA_DIR"] = str(tmp_path / "data")
    report = printed(environment, "report", "--by", "label.customer,day")
    assert {row["cost_nano_usd"] is None for row in report} == {True, False}
    assert_equal_to_report(in_spark(url, tmp_path), report)
