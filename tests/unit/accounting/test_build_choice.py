"""Which build a process takes. The built files here are made up, so no compiler is needed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from turnstream import compiled

SOURCES = ["one.py", "one.pxd", "two.py", "two.pxd"]
ASK = """
from importlib.util import find_spec
from turnstream import compiled
{before}
compiled.prefer()
print([find_spec(f"turnstream.{{name}}").origin.endswith(".py") for name in ("one", "two")])
print(compiled.why_not())
"""
PURE, COMPILED = "[True, True]", "[False, False]"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "turnstream"
    built = folder / "_built" / compiled.FOLDER.name
    built.mkdir(parents=True)
    shutil.copy(compiled.__file__, folder)
    for name in ("__init__.py", *SOURCES):
        (folder / name).touch()
    sources = dict.fromkeys(SOURCES, compiled.digest(b""))
    manifest = {"modules": ["turnstream.one", "turnstream.two"], "sources": sources}
    (built / compiled.MANIFEST.name).write_text(json.dumps(manifest))
    return folder


def choice(package, before="", build=""):
    command = [sys.executable, "-c", ASK.format(before=before)]
    variables = os.environ | {"TURNSTREAM_BUILD": build}
    return subprocess.check_output(command, cwd=package.parent, env=variables, text=True).splitlines()


def test_a_fresh_build_is_used_unless_the_user_says_no(package):
    assert choice(package) == [COMPILED, "None"]
    assert choice(package, build="pure") == [PURE, "TURNSTREAM_BUILD is pure"]


@pytest.mark.parametrize("name", ["one.py", "two.pxd"])
def test_one_edit_sets_every_compiled_module_aside(package, name):
    (package / name).write_text("#")
    assert choice(package) == [PURE, f"{name} has changed since it was compiled; run `make compile`"]


def test_a_missing_source_or_build_means_pure_python(package):
    (package / "one.pxd").unlink()
    assert choice(package)[0] == PURE
    shutil.rmtree(package / "_built")
    build, reason = choice(package)
    assert (build, "without a C compiler" in reason) == (PURE, True)


def test_the_builds_never_mix(package):
    assert choice(package, before="import turnstream.one")[0] == PURE


@pytest.mark.parametrize("entry", ["turnstream.cli.main", "tests.support.processes, turnstream.local"])
def test_commands_and_tests_choose_before_they_import_a_module_that_is_compiled(entry):
    source = Path(compiled.__file__).parents[1]
    typed = {".".join(one.relative_to(source).with_suffix("").parts) for one in source.rglob("*.pxd")}
    command = [sys.executable, "-c", f"import sys, {entry}; print(*sys.modules)"]
    assert "turnstream.accounting.ledger" in typed
    assert typed.isdisjoint(subprocess.check_output(command, cwd=source.parent, text=True).split())
