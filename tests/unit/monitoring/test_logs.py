import json
import subprocess
import sys

TROUBLE = """
import logging, threading, warnings
from turnstream import log_format

def fail():
    password = "hunter" + "2"
    raise ValueError("broken")

log_format.configure("info")
log_format.log.info("ours", job="a\\nb\\x1b[2J")
logging.getLogger("library").warning("theirs")
warnings.warn("careful")
thread = threading.Thread(target=fail)
thread.start()
thread.join()
fail()
"""


def test_off_a_terminal_every_line_is_json_and_shows_no_variable():
    run = subprocess.run([sys.executable, "-c", TROUBLE], capture_output=True, text=True)
    lines = [json.loads(line) for line in run.stderr.splitlines()]
    assert [line["level"] for line in lines] == ["info", "warning", "warning", "critical", "critical"]
    assert lines[0]["job"] == "a\nb\x1b[2J"
    assert all("ValueError: broken" in line["exception"] for line in lines[3:])
    assert "hunter2" not in run.stderr
    assert run.returncode == 1
