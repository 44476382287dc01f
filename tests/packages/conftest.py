"""Both packages, built from a clean copy of this tree and installed as users install them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from turnstream.local.programs import conda_program

ROOT = Path(__file__).parents[2]


class Environment:
    """An empty virtual environment, on a machine without a compiler."""

    def __init__(self, folder, python_version):
        self.folder = folder
        subprocess.run(
            [conda_program("python", f"python={python_version}"), "-m", "venv", folder], check=True
        )

    def run(self, program, *arguments, **variables):
        variables = os.environ | {"CC": "false", "CXX": "false"} | variables
        command = [self.folder / "bin" / program, *arguments]
        run = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        return run.stdout

    def install(self, *arguments):
        return self.run("pip", "install", "--only-binary=:all:", *arguments)

    def megabytes(self):
        return sum(file.lstat().st_size for file in self.folder.rglob("*")) / 1e6


@pytest.fixture
def new_environment(tmp_path):
    yield lambda python_version: Environment(tmp_path / "venv", python_version)
    shutil.rmtree(tmp_path / "venv")


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """With the changes that are not committed yet."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", f"--git-dir={folder}/.git"]
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    for words in (["add", "--all"], ["commit", "--quiet", "--message=Copy"]):
        subprocess.run([*git, f"--work-tree={ROOT}", *words], cwd=ROOT, check=True)
    subprocess.run([*git, "checkout", "--quiet", "."], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def client_wheel(repository):
    """Built by way of the source archive, so that both are tried."""
    subprocess.run([sys.executable, "-m", "build", repository / "client"], check=True)
    (wheel,) = (repository / "client/dist").glob("*.whl")
    return wheel
