import subprocess
import sys

from turnstream.local import free_port

PROGRAM = """
import gc, os, signal, sys
from confluent_kafka import Producer
from turnstream import Emitter

gc.disable()
Emitter(brokers=sys.argv[1]).close(0)
cycle = [Producer({"log_level": 0})]
cycle.append(cycle)
del cycle
if not (child := os.fork()):
    signal.alarm(30)
    gc.collect()
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_forked_child_never_frees_a_kafka_client_that_its_parent_had_dropped():
    assert (
        subprocess.run([sys.executable, "-c", PROGRAM, f"127.0.0.1:{free_port()}"], timeout=120).returncode
        == 0
    )
