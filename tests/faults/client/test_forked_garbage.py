import subprocess
import sys

from turnstream.local import free_port

PROGRAM = """
import gc, os, sys
from turnstream import Emitter

class Client:
    def __del__(self):
        print("freed in the", "parent" if os.getpid() == parent else "child", flush=True)

parent = os.getpid()
gc.disable()
Emitter(brokers=sys.argv[1]).close(0)
cycle = [Client()]
cycle.append(cycle)
del cycle
if not (child := os.fork()):
    gc.collect()
    os._exit(0)
os.waitpid(child, 0)
gc.collect()
"""


def test_a_forked_child_never_frees_what_its_parent_had_dropped():
    command = [sys.executable, "-c", PROGRAM, f"127.0.0.1:{free_port()}"]
    assert subprocess.check_output(command, text=True, timeout=120) == "freed in the parent\n"
