"""The guide's script, with Stripe's own library, against a stand-in that keeps items and idempotency keys."""

import json
import re
import runpy
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import msgspec
import pytest
import stripe

from tests.support.books import repriced, turn
from tests.unit.books.test_statements import JULY, books, close

GUIDE = (Path(__file__).parents[3] / "docs/guides/month-end.md").read_text()


class Stripe(BaseHTTPRequestHandler):
    def do_GET(self):
        asked = dict(parse_qsl(urlsplit(self.path).query))
        items = [one for one in reversed(self.server.items) if one["customer"] == asked["customer"]]
        if after := asked.get("starting_after"):
            items = items[[one["id"] for one in items].index(after) + 1 :]
        self.reply(
            {"object": "list", "url": "/v1/invoiceitems", "data": items[:1], "has_more": len(items) > 1}
        )

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        key = self.headers["Idempotency-Key"]
        if key not in self.server.keys:
            metadata = {name[9:-1]: value for name, value in form.items() if name.startswith("metadata[")}
            item = form | {"object": "invoiceitem", "amount": int(form["amount"]), "metadata": metadata}
            self.server.keys[key] = item | {"id": f"ii_{len(self.server.items)}"}
            self.server.items.append(self.server.keys[key])
        if self.server.loses_replies:
            self.server.loses_replies -= 1
        else:
            self.reply(self.server.keys[key])

    def reply(self, body):
        self.send_response(200 if urlsplit(self.path).path == "/v1/invoiceitems" else 404)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Stripe) as server:
        server.items, server.keys, server.loses_replies = [], {}, 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        options = {"api_base": f"http://127.0.0.1:{server.server_port}", "api_key": None}
        for name, value in (options | {"enable_telemetry": False, "max_network_retries": 0}).items():
            monkeypatch.setattr(stripe, name, value)
        monkeypatch.setenv("STRIPE_API_KEY", "sk_test_made_up")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        Path("invoice.py").write_text(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1])
        Path("customers.json").write_text('{"acme": "cus_a", "globex": "cus_g"}')
        yield server
        server.shutdown()


def invoice(statement):
    Path("statement.json").write_bytes(msgspec.json.encode(statement))
    runpy.run_path("invoice.py")


def test_each_row_is_billed_once_however_often_it_runs(filler, server, capsys):
    acme, bounded = turn("a", JULY, 5), turn("b", JULY, 2, "globex")
    bounded.lines_are_complete, bounded.lines[0].cost_at_least_nano_usd = False, 1_999_999_999
    filler.put("summaries", acme, bounded, turn("c", JULY, 1, "stranger"))
    with pytest.raises(SystemExit, match="Close the month"):
        invoice(books(filler, "2026-07").draft())
    july = close(filler, "2026-07")
    filler.put("revisions", repriced(acme, 1, 3))
    august = close(filler, "2026-08")

    server.loses_replies = 1
    with pytest.raises(stripe.APIConnectionError):
        invoice(july)
    for statement in (july, august, july, august):
        server.keys.clear()  # a day passes
        Path("invoiced.txt").unlink()
        invoice(statement)

    assert [(one["customer"], one["amount"], one["description"]) for one in server.items] == [
        ("cus_a", 500, "Model usage, 2026-07"),
        ("cus_g", 199, "Model usage, 2026-07 (lower bound)"),
        ("cus_a", -200, "Model usage, 2026-07"),
    ]
    assert "Not billed: 100 cents of 'stranger'" in capsys.readouterr().out
    server.items.pop()
    invoice(august)
    assert len(server.items) == 2
