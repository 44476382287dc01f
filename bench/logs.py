"""Claude Code's transcripts: `turnstream report` beside ccusage, which is installed from npm on first use."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.report import Report
from tests.support.processes import TURNSTREAM
from tests.unit.files.logs import Transcript
from turnstream.local.cache import installed
from turnstream.local.programs import program

CCUSAGE = "ccusage@20.0.24"
SPEED, SECONDS = "MB/s", "seconds"
METHOD = (
    "Each command is timed whole, start-up included, and sums tokens and cost by day from the same generated "
    "transcripts, which are in the page cache. Both must find every input token."
)
# Tools' results are mostly source code, whose quotes and line ends must be escaped.
SOURCE = "".join(path.read_text() for path in sorted(Path(__file__).parent.glob("*.py")))
DETAILS = {
    "cache_creation": {"ephemeral_1h_input_tokens": 0, "ephemeral_5m_input_tokens": 0},
    "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
    "inference_geo": "not_available",
    "speed": "standard",
}


def write(folder, megabytes, result_bytes):
    """Sessions of 1 to 20 prompts of 2 to 30 calls. Returns their bytes and their input tokens."""
    chance, size, calls, sessions = random.Random(1), 0, 0, 0

    def text(mean):
        length = min(int(chance.expovariate(1 / mean)), len(SOURCE) // 2)
        start = chance.randrange(len(SOURCE) // 2)
        return SOURCE[start : start + length]

    while size < megabytes * 1e6:
        sessions += 1
        log = Transcript(f"session-{sessions}", seconds=3600 * sessions)
        for prompt in range(chance.randint(1, 20)):
            log.prompt(f"{sessions}-{prompt}")
            for left in reversed(range(chance.randint(2, 30))):
                calls += 1
                log.reply(calls, "tool_use" if left else "end_turn", text(600), **DETAILS)
                log.add(type="attachment", attachment={"type": "hook_success", "content": text(300)})
                if left:
                    log.result(text(result_bytes))
            log.done()
        size += log.save(folder / f"projects/project-{sessions % 20}/{log.session}.jsonl").stat().st_size
    return size, 1000 * calls


def ccusage():
    npm = program("npm", "nodejs")
    path = {"PATH": f"{npm.parent}{os.pathsep}{os.environ['PATH']}"}

    def install(prefix):
        command = [npm, "install", "--silent", "--prefix", prefix, CCUSAGE]
        subprocess.run(command, env=os.environ | path, check=True)

    return installed(f"peers/{CCUSAGE}", CCUSAGE, install) / "node_modules/.bin/ccusage", path


def timed(command, environment):
    started = time.perf_counter()
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - started, done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1500, help="of transcripts")
    parser.add_argument("--result-bytes", type=int, default=4000, help="the mean size of a tool's result")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    report, (peer, path) = Report(METHOD), ccusage()
    with tempfile.TemporaryDirectory() as folder:
        size, tokens = write(Path(folder), options.megabytes, options.result_bytes)
        for _ in range(options.runs):
            ours, printed = timed([*TURNSTREAM, "report", "--from", "claude-code", "--by", "day", folder], {})
            found = sum(json.loads(row)["input_tokens_at_least"] for row in printed.splitlines())
            theirs, printed = timed(
                [peer, "claude", "daily", "--offline", "--json"], path | {"CLAUDE_CONFIG_DIR": folder}
            )
            sums = json.loads(printed)["totals"]
            if not found == sums["totalTokens"] - sums["outputTokens"] == tokens:
                sys.exit(f"expected {tokens} input tokens; report found {found}, and ccusage {sums}")
            for name, seconds in (("turnstream report", ours), (CCUSAGE, theirs)):
                report.add(name, {SPEED: size / 1e6 / seconds, SECONDS: seconds})
    report.target(
        "times as fast as ccusage", report.ratio("turnstream report", CCUSAGE, SPEED), "at least", 2
    )
    report.show()
    sys.exit(0 if report.is_met else 1)


if __name__ == "__main__":
    main()
