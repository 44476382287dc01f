import subprocess
import sys

import pytest

pytestmark = [pytest.mark.packages, pytest.mark.timeout(900)]


def test_the_wheel_runs_the_demo_on_the_newest_python(new_environment, repository):
    subprocess.run([sys.executable, "-m", "build", repository], check=True)
    (wheel,) = (repository / "dist").glob("*.whl")
    installed = new_environment("3.14")
    installed.install(wheel)
    assert "plain-sum" in installed.run("turnstream", "demo")


def test_it_installs_from_a_git_url_and_runs_the_demo(new_environment, repository):
    installed = new_environment("3.12")
    installed.install(f"turnstream @ git+{repository.as_uri()}")
    assert "plain-sum" in installed.run("turnstream", "demo")
