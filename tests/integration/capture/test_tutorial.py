"""The tutorial's programs, run as its reader runs them, with the stand-in in OpenAI's place."""

import re
import sys
import uuid
from pathlib import Path

import httpx2
import pytest

from tests.integration.client.app import App
from tests.support.recorded import totals
from tests.support.stand_in import SECRET, Reply
from tests.support.waiting import wait_for
from turnstream import read_summaries
from turnstream.local import Process

PAGE = (Path(__file__).parents[3] / "docs/tutorial.md").read_text()
AGENT, READER, SERVER = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def app(kafka, provider, workers):
    app = App({"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_APP_ID": f"tutorial-{uuid.uuid4().hex[:8]}"})
    workers(app.environment).wait_ready()
    app.environment |= {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none"}
    return app


def summary_of(app, session):
    def find():
        with read_summaries("test", follow=False, auto_commit=False, **app.arguments) as summaries:
            return next((one for one in summaries if one.session_id == session), None)

    return wait_for(find, f"the summary of {session}")


def test_the_tutorial(app, provider, tmp_path):
    assert SECRET in app.python(AGENT)
    assert totals(summary_of(app, "s-1")) == provider.truth()
    assert f"```text\n{app.python(READER)}```" in PAGE

    (tmp_path / "server.py").write_text(SERVER)
    command = [sys.executable, "-m", "uvicorn", "server:app", "--port=0", f"--app-dir={tmp_path}"]
    with Process("uvicorn", command, log=tmp_path / "log", environment=app.environment) as server:
        url = wait_for(lambda: re.search(r"http://127.0.0.1:\d+", server.output()), "uvicorn")[0] + "/ask"
        assert SECRET in httpx2.get(url, params={"session": "s-2", "question": "#whole#"}, timeout=60).text
        assert totals(summary_of(app, "s-2")) == provider.truth("whole")

        provider.script(Reply(stall_after=2))
        with httpx2.stream("GET", url, params={"session": "s-3", "question": "hi"}, timeout=60) as left:
            assert SECRET in next(left.iter_text())
        assert totals(summary_of(app, "s-3")) == (1, None, None)
        assert "Traceback" not in server.output()
