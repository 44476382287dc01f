import tomllib
from pathlib import Path

import pytest

from tests.support.registry import schema_registry

pytestmark = [pytest.mark.packages, pytest.mark.timeout(900)]

AGENT = Path(__file__).with_name("agent.py")
PROJECT = tomllib.loads((Path(__file__).parents[2] / "client/pyproject.toml").read_text())["project"]


@pytest.fixture
def does_its_job(environment, workers):
    def check(installed, **settings):
        workers(environment | settings).wait_ready()
        return installed.run("python", AGENT, **environment, **settings) == "12 3\n"

    return check


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14", "3.15"])
def test_the_wheel_is_small_and_does_its_job(new_environment, client_wheel, does_its_job, python):
    installed = new_environment(python)
    before = installed.megabytes()
    installed.install(client_wheel)
    added = installed.megabytes() - before
    print(f"it adds {added:.1f} MB on Python {python}")
    assert added < 40
    assert client_wheel.name.endswith("-py3-none-any.whl")
    assert does_its_job(installed)


def test_it_installs_from_a_git_url_and_runs_on_its_oldest_dependencies(
    new_environment, repository, does_its_job
):
    installed = new_environment("3.11")
    oldest = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
    installed.install(f"git+{repository.as_uri()}#subdirectory=client", *oldest)
    assert does_its_job(installed)


def test_an_extra_adds_the_schema_registry(new_environment, client_wheel, does_its_job, environment):
    installed = new_environment("3.13")
    installed.install(client_wheel)
    with schema_registry() as (url, _):
        with pytest.raises(AssertionError, match=r"install turnstream-client\[registry\]"):
            does_its_job(installed, TURNSTREAM_SCHEMA_REGISTRY_URL=url)
        installed.install(f"{client_wheel}[registry]")
        assert installed.run("python", AGENT, TURNSTREAM_SCHEMA_REGISTRY_URL=url, **environment) == "12 3\n"


@pytest.mark.parametrize("neighbour", ["litellm[proxy]", "redis>=8"])
def test_it_changes_no_version_that_a_neighbour_would_get(new_environment, client_wheel, neighbour):
    installed = new_environment("3.13")

    def resolved(*requirements):
        printed = installed.run("pip", "install", "--dry-run", *requirements)
        return set(printed.rpartition("Would install ")[2].split())

    assert resolved(neighbour) < resolved(neighbour, client_wheel)
