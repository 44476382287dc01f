import json
import re
import shlex
from datetime import UTC, datetime
from pathlib import Path

from tests.support.processes import run_cli
from tests.unit.files.logs import START, Rollout, Transcript

DOCS = Path(__file__).parents[3] / "docs"


def test_the_reports_on_the_page_of_local_logs(tmp_path):
    just_now = int((datetime.now(UTC) - START).total_seconds()) - 100
    Transcript(seconds=just_now).turn("p").save(tmp_path / ".claude/projects/a/s.jsonl")
    Rollout(seconds=just_now).turn(2).save(tmp_path / ".codex/sessions/2026/06/01/r.jsonl")
    home = {"HOME": str(tmp_path), "CLAUDE_CONFIG_DIR": "", "CODEX_HOME": "", "XDG_CONFIG_HOME": ""}
    commands = re.findall(
        r"^turnstream (report .*)", (DOCS / "reference/local-logs.md").read_text(), re.MULTILINE
    )
    rows = [json.loads(run_cli(home, *shlex.split(one)).stdout) for one in commands]
    assert [(row["input_tokens"], row["input_tokens_at_least"]) for row in rows] == [
        (None, 2000),
        (2000, 2000),
        (None, 4000),
    ]
    assert all(row["cost_at_least_nano_usd"] for row in rows)


def test_the_example_on_the_page_of_formats():
    example = r"\$ cat turn.json\n(.*?)\$ turnstream (.*?) turn.json .*?\n(.*?)\n"
    text, command, shown = re.search(example, (DOCS / "reference/formats.md").read_text(), re.DOTALL).groups()
    usage = json.loads(run_cli({}, *command.split(), "-", input=text).stdout)["usage"]["usage"]
    assert [usage["input_tokens"], usage["output_tokens"]] == json.loads(shown)
