import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support.events import observation, outcome, turn
from tests.support.processes import TURNSTREAM, run_cli


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def totals(run):
    rows = [json.loads(line) for line in run.stdout.splitlines()]
    assert {row["kind"] for row in rows} <= {"turn_usage"}
    return {row["usage"]["runtime_job_id"]: row["usage"]["usage"]["input_tokens"] for row in rows}


def test_files_and_standard_input_are_one_stream_whose_end_passes_every_deadline(tmp_path):
    (tmp_path / "a").write_text(
        lines([observation("split", "a"), observation("open", "a"), *turn("long", 1500)])
    )
    run = run_cli(
        {}, "summarize", tmp_path / "a", "-", input=lines([outcome("split", 1), *turn("long", 1500)])
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert totals(run) == {"long": 150_000, "split": 100, "open": None}
    assert json.loads(run.stdout.splitlines()[0])["usage"]["closed_at"] is None


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n \n")[:-3],
    ],
    ids=["bom", "crlf", "blank lines"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    (tmp_path / "a").write_bytes(saved(lines(turn("j"))).encode())
    run = run_cli({}, "summarize", tmp_path / "a")
    assert (run.returncode, totals(run)) == (0, {"j": 200})


def test_rejects_name_their_file_and_line_and_every_summary_is_still_printed(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(
        b'\n"\xff"\n' + lines([*turn("j"), observation("j", "late"), observation("k", "a", -1)]).encode()
    )
    run = run_cli({}, "summarize", path)
    assert (run.returncode, totals(run)) == (1, {"j": 200})
    assert sorted(line.split(": ")[:3] for line in run.stderr.splitlines()) == [
        [f"{path}:2", "invalid", "record"],
        [f"{path}:6", "late", "runtime_job_id"],
        [f"{path}:7", "invalid", "observation.usage.input_tokens"],
    ]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["nowhere"], "no such file"),
        (["--label", "team", "-"], "NAME=VALUE"),
        (["--from", "x", "-"], "codex"),
    ],
)
def test_a_bad_argument_gets_one_line(args, cause):
    run = run_cli({}, "summarize", *args)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert cause in run.stderr


@pytest.mark.parametrize("width", ["80", "120"])
def test_a_terminal_gets_a_table_in_which_ids_stay_text_and_in_one_piece(tmp_path, width):
    job = "[red]\x1b]0;x\x07-0123456789abcdef"
    (tmp_path / "a").write_text(lines([observation(job, "a", 1234), outcome(job, 2)]))
    screen, terminal = pty.openpty()
    environment = {**os.environ, "COLUMNS": width}
    subprocess.run([*TURNSTREAM, "summarize", tmp_path / "a"], stdout=terminal, env=environment, check=True)
    shown = os.read(screen, 1 << 16).decode()
    assert r"[red]\x1b]0;x\x07-0123456789abcdef" in shown
    assert "? ≥1,234" in shown
    assert "missing_observations" in shown


def test_help_and_the_library_load_no_worker():
    script = "import sys; from turnstream.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script, "--help"], capture_output=True, text=True
    ).stdout.split()
    assert "summarize" in loaded
    assert not {"faust", "temporalio", "rocksdict", "pyarrow"} & set(loaded)


def test_an_indented_document_is_read():
    run = run_cli({}, "summarize", "-", input=json.dumps(turn("j"), indent=2))
    assert (run.returncode, run.stderr) == (0, "")
    assert json.loads(run.stdout)["usage"]["call_count"] == 2
