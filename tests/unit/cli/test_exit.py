"""A command may end while Kafka has yet to answer one of its requests, as in an outage."""

import subprocess
import sys

import pytest

UNANSWERED = """
import atexit, ctypes, sys, threading, time
import typer
from confluent_kafka import TopicCollection
from confluent_kafka.admin import AdminClient
from turnstream.cli.commands import prices
from turnstream.cli.main import main

def command():
    admin = AdminClient({"log_level": 0})
    answers = admin.describe_topics(TopicCollection(["t"]), request_timeout=1)
    threading.Thread(target=lambda held=(admin, answers): time.sleep(60), daemon=True).start()
    # The process lingers once Python has gone, so that the request times out just then.
    libc = ctypes.CDLL(None)
    libc.__cxa_atexit(libc.sleep, 3, None)
    atexit.register(print, "and cleaned up", end="")
    print("done ", end="")
    raise typer.Exit(code)

prices.command, code = command, int(sys.argv[1])
sys.argv[1:] = ["prices"]
main()
"""


@pytest.mark.parametrize("code", [0, 1])
def test_the_exit_code_and_the_output_are_the_commands_own(code):
    done = subprocess.run([sys.executable, "-c", UNANSWERED, str(code)], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, "done and cleaned up")
