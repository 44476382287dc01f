import subprocess
import sys

import pytest

pytestmark = [pytest.mark.packages, pytest.mark.timeout(900)]


def test_the_wheel_runs_the_demo_on_the_newest_python(new_environment, repository):
    subprocess.run([sys.executable, "-m", "build", "--sdist", repository], check=True)
    (archive,) = (repository / "dist").glob("*.tar.gz")
    installed = new_environment("3.14")
    # A compiled wheel fits only the Python that built it.
    subprocess.run(
        [installed.folder / "bin/pip", "wheel", "--no-deps", archive], cwd=archive.parent, check=True
    )
    (wheel,) = archive.parent.glob("*-cp314-*.whl")
    installed.install(wheel)
    assert '"compiled"' in installed.run("turnstream", "doctor", "--only", "build")
    assert "plain-sum" in installed.run("turnstream", "demo")


def test_it_installs_from_a_git_url_and_runs_the_demo(new_environment, repository):
    installed = new_environment("3.12")
    installed.install(f"git+{repository.as_uri()}")
    assert "without a C compiler" in installed.run("turnstream", "doctor", "--only", "build")
    assert "plain-sum" in installed.run("turnstream", "demo")
