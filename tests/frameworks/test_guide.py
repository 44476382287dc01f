"""The examples of the guide on other processes."""

import asyncio
import re
import sys
from functools import partial
from pathlib import Path

from mcp import Client, StdioServerParameters

from tests.frameworks.agent_sdks import claude_options
from tests.support.handed_work import added, call_model
from tests.support.recorded import at_least

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/guides/other-processes.md").read_text()
POOL, EMITTER, CLAUDE, MCP_CLIENT, MCP_SERVER = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)


def test_the_examples(app, provider, tmp_path, monkeypatch):
    for name, value in app.environment.items():
        monkeypatch.setenv(name, value)
    names = {"summarise": partial(call_model, provider.url), "documents": ["pool"] * 2, "show": id}
    names["options"] = claude_options(provider, tmp_path)
    server = f"""
from tests.support.handed_work import call_model
summarise = lambda topic: call_model({provider.url!r}, topic)
{MCP_SERVER}
server.run()
"""
    (script := tmp_path / "server.py").write_text(server)
    environment = app.environment | {"PYTHONPATH": str(ROOT)}

    async def use_tool():
        program = StdioServerParameters(command=sys.executable, args=[str(script)], env=environment)
        async with Client(program) as client:
            assert not (await names["research"](client, "tool")).is_error
            return app.summaries(6)

    exec(EMITTER, names)
    with names["emitter"]:
        for example in (POOL, CLAUDE, MCP_CLIENT):
            exec(example, names)
        asyncio.run(names["answer"]("#claude#"))
        summaries = asyncio.run(use_tool())
    assert [one.labels for one in summaries] == [{"customer": "acme"}] * 6
    served = map(sum, zip(provider.truth("pool"), provider.truth("tool"), strict=True))
    assert added(one for one in summaries if one.parent_job_id) == tuple(served)
    assert provider.truth("claude")[1:] in [at_least(one) for one in summaries if not one.parent_job_id]
