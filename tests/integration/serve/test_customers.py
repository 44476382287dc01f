"""A customer's token, on every route, with turns that share sessions, traces and parents with another's."""

import io
import json
import re
import time
import uuid
from datetime import UTC, datetime
from html import unescape
from itertools import product

import pyarrow.parquet as pq
import pytest

from tests.support.cluster import Topics
from tests.support.events import transform
from tests.support.processes import TURNSTREAM, Worker, run_cli
from tests.support.serve import Serve
from tests.support.store import repriced
from tests.support.summaries import priced_turn, publish, summaries_of
from tests.support.waiting import wait_for
from turnstream.local import free_port
from turnstream.web.serve.site import ROUTES
from turnstream.web.serve.tokens import Signer, Viewer

SECRET = "a long and random secret"
MONTH = f"{datetime.now(UTC):%Y-%m}"
BUDGETS = """
budget = [
    {label = "customer", period = "month", amount = 0.01},
    {label = "customer", period = "turn", amount = 0.01},
    {label = "customer", period = "session", amount = 0.01},
    {label = "customer", period = "week", amount = 9, value = "rival", name = "rival's contract"},
    {label = "team", period = "month", amount = 0.01, name = "rival and acme together"},
    {period = "session", amount = 0.01, name = "rival's sessions too"},
]
"""
KEYS = ["label.customer", "label.team", "model", "provider", "session", "status"]
FILTERS = [
    "label.customer:",
    "label.customer:riva",
    "label.riva:x",
    "model:riva",
    "session:shared",
    "status:open",
    "parent:acme-parent",
    "unknown:no_price",
]
IDS = {"turns": ["acme-parent", "acme-child", "acme-open", "acme-late"], "sessions": ["shared"]}


def turn(job, tokens, **envelope):
    """Every name in one of the rival's turns says so."""
    customer = job.partition("-")[0]
    labels = {"customer": customer, "team": "blue"} | (
        {"rival-label": "rival-value"} if customer == "rival" else {}
    )
    shared = {"at": datetime.now(UTC), "window": tokens, "session_id": "shared", "trace_id": "trace"}
    call, end = priced_turn(job, tokens, labels=labels, **shared | envelope)
    call["observation"] |= {"model": "rival-model", "provider": "rival-cloud"} if job == "rival-alone" else {}
    call["observation"]["multi_pass"] = job == "acme-child"
    shared = {name: value for name, value in call.items() if name not in ("kind", "observation")}
    return [transform(job, "t") | shared, call, end]


def events():
    late = turn("acme-late", 4000)
    after = late[1] | {"observation": late[1]["observation"] | {"id": "late", "uncounted": True}}
    return [
        *turn("acme-parent", 100_000),
        *turn("rival-child", 70_000_000, parent_job_id="acme-parent"),
        *turn("acme-child", 20_000, parent_job_id="rival-child"),
        *turn("rival-alone", 70_000_000, session_id="rival-session"),
        *turn("acme-open", 300)[:2],
        *turn("rival-open", 70_000_000)[:2],
        *late,
        after,
    ]


@pytest.fixture(scope="module")
def serve(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("customers")
    (folder / "budgets.toml").write_text(BUDGETS)
    environment = {
        "TURNSTREAM_BROKERS": kafka.address,
        "TURNSTREAM_APP_ID": f"test-{uuid.uuid4().hex[:12]}",
        "TURNSTREAM_PARTITIONS": "1",
        "TURNSTREAM_MODEL_EVENT_CONSUMER": "model-events-v1",
        "TURNSTREAM_LIVE_SECONDS": "0.2",
        "TURNSTREAM_ARCHIVE_URL": str(folder / "archive"),
    }
    (topics := Topics(environment)).send(events())
    (priced,) = summaries_of(turn("acme-parent", 100_000))
    publish(topics.settings, [repriced(priced, 1, 250_000_000)], topics.settings.revisions_topic)
    port = free_port()
    with (
        Worker(folder / "worker", environment),
        Worker(
            folder / "archiver",
            environment,
            command=(*TURNSTREAM, "archive"),
            archive_port=port,
            web_port=port,
        ),
        Serve(
            folder / "serve", environment, serve_token=SECRET, budgets_file=folder / "budgets.toml"
        ) as serve,
    ):
        owner = {"Authorization": f"Bearer {SECRET}"}

        def has_all():
            rows = serve.json("/api/usage", **owner).get("rows")
            statement = serve.json(f"/api/statements/{MONTH}", **owner).get("rows", ())
            is_summed = rows and (rows[0]["calls"], rows[0]["open_turns"]) == (8, 2)
            return (
                is_summed
                and sum(row["calls"] for row in statement) == 6
                and serve.json("/api/turns/acme-parent", **owner)["steps"]
            )

        wait_for(has_all, "every turn", 120)
        yield serve


def token(*options):
    run = run_cli({"TURNSTREAM_SERVE_TOKEN": SECRET}, "token", "label.customer:acme", *options)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout.strip()


@pytest.fixture(scope="module")
def acme():
    return token("--expires", "1h")


def addresses():
    """Each route that the server has, with each key, filter, order and format that it takes."""
    for path in sorted(
        {route.path for route in ROUTES if route.method == "GET"} - {"/sign-in", "/filter", "/find"}
    ):
        before, _, hole = path.partition("{")
        ends = {
            "id": IDS.get(before.strip("/").rpartition("/")[2]),
            "month": [MONTH],
            "question": hole[9:-1].split("|"),
        }
        for whole in [before + end for end in ends[re.match(r"\w+", hole)[0]]] if hole else [path]:
            name = whole.removeprefix("/api")
            asked = [f"key={key}" for key in KEYS] if name == "/values" else [""]
            if name in ("/", "/overview", "/usage", "/changes", "/turn-costs", "/cache"):
                asked += [f"by={key}" for key in KEYS[:: 1 if name == "/usage" else 2]]
            if name in ("/", "/usage", "/turns", "/running", "/sessions"):
                asked += [f"where={one}" for one in FILTERS[:: 1 if name == "/usage" else 3]]
            asked += {
                "/api/usage": [f"by={','.join(KEYS)}&format={format}" for format in ("csv", "parquet")],
                f"/api/statements/{MONTH}": [
                    "format=csv",
                    "by=model",
                    "by=label.team",
                    "by=label.customer,model",
                ],
            }.get(whole, [])
            asked += [f"sort={order}" for order in ("cost", "occupancy")] if name == "/turns" else []
            yield from (f"{whole}?{one}" for one in asked)


def everything(serve, token, paths):
    """The status and the text of each answer."""
    answers = {}
    for path in paths:
        status, _, body = serve.request(path, Authorization=f"Bearer {token}")
        is_parquet = "parquet" in path and status == 200
        answers[path] = (
            status,
            str(pq.read_table(io.BytesIO(body)).to_pylist()) if is_parquet else unescape(body.decode()),
        )
    return answers


def test_a_customer_finds_nothing_of_another_on_any_route(serve, acme):
    own = everything(serve, acme, addresses())
    whole = everything(serve, SECRET, list(addresses())[::6])
    traces_of_rival = re.compile(r"rival|70,?000,?000|\$7\d\.|\b70\.\dM")
    assert {path: status for path, (status, _) in own.items() if status != 200} == {}
    assert [
        (path, found[0]) for path, (_, text) in own.items() if (found := traces_of_rival.search(text))
    ] == []
    assert sum(bool(traces_of_rival.search(text)) for _, text in whole.values()) > 0.6 * len(whole)
    assert "acme" in own[f"/api/statements/{MONTH}?format=csv"][1] and "acme" in own["/budgets?"][1]


def test_a_customers_sums_have_only_their_own_turns(serve, acme):
    def get(path):
        return serve.json(f"/api/{path}", Authorization=f"Bearer {acme}")

    for total in (get("usage")["rows"][0], get("sessions/shared")["total"], get("overview")["total"]):
        assert (total["turns"], total["input_tokens_at_least"]) == (4, 128_300)
    parent = get("turns/acme-parent")
    assert (parent["child_count"], parent["with_descendants"]["input_tokens"]) == (0, 100_000)
    assert get("usage?where=label.customer:rival")["rows"][0]["turns"] == 0
    assert get("turns/acme-child")["parent_job_id"] is None
    assert {row["value"] for row in get("budgets")["rows"]} == {"acme"}


def test_a_customers_page_has_revisions_and_the_known_input_of_a_call_of_several_passes(serve, acme):
    def words(path):
        page = serve.request(path, Authorization=f"Bearer {acme}")[2].decode()
        return " ".join(re.sub(r"<[^>]*>", " ", page).split())

    assert "Repriced from $0.10 to $0.25" in words("/turns/acme-parent")
    assert "Multi pass 20,000 in" in words("/turns/acme-child").partition("call by call")[2]
    chosen = serve.request(f"/filter?view=/statements&month={MONTH}", Authorization=f"Bearer {acme}")
    assert "Draft" in words(chosen[1]["Location"])


def test_anothers_turn_or_session_gets_the_answer_of_one_that_does_not_exist(serve, acme):
    for place, id in product(
        ("/api/turns/", "/api/sessions/", "/turns/", "/sessions/", "/find?id="),
        ("rival-child", "rival-open", "rival-session"),
    ):
        theirs, none = (serve.request(place + one, Authorization=f"Bearer {acme}") for one in (id, "nobody"))
        assert theirs[0] == none[0] == 404
        assert "/api/" not in place or json.loads(theirs[2]) == json.loads(none[2])
    assert b"rival" not in serve.request("/metrics", Authorization=f"Bearer {acme}")[2]
    assert b"rival" not in serve.request("/turns?where=status:x", Authorization=f"Bearer {acme}")[2]


def test_with_hidden_costs_no_route_has_one(serve):
    answers = everything(serve, token("--hide-costs"), [one for one in addresses() if "where=" not in one])
    refused = {path for path, (status, _) in answers.items() if status == 403}
    assert refused == {
        path for path in answers if re.search("changes|turn-costs|cache|budgets|statements|sort=cost", path)
    }
    assert {status for status, _ in answers.values()} == {200, 403}
    money = re.compile(r"\$\s*\d|_usd|\b(100|250),?000,?000\b")
    assert [(path, found[0]) for path, (_, text) in answers.items() if (found := money.search(text))] == []
    assert "128,300" in answers["/usage?"][1]


def test_a_changed_or_expired_token_gets_401(serve, acme):
    claims, _, signature = acme.partition(".")
    soon = int(time.time()) + 3600
    others = Signer(SECRET).token_of(Viewer("customer", "rival", expires_at=soon))
    for wrong in (
        f"{others.partition('.')[0]}.{signature}",
        f"{claims}.{signature[:-1]}{'A' if signature[-1] != 'A' else 'B'}",
        claims,
        f"{acme}é",
        Signer("another secret").token_of(Viewer("customer", "acme", expires_at=soon)),
        Signer(SECRET).token_of(Viewer("customer", "acme", expires_at=int(time.time()) - 1)),
    ):
        assert {serve.request(path, Authorization=f"Bearer {wrong}")[0] for path in ("/", "/api/usage")} == {
            401
        }


def test_the_cookie_of_a_customer_is_as_narrow_as_their_token_and_ends_with_it(serve, acme):
    form = {"Content_Type": "application/x-www-form-urlencoded"}
    cookie = serve.request("/sign-in", "POST", f"token={acme}", **form)[1]["Set-Cookie"].partition(";")[0]
    assert serve.json("/api/usage", Cookie=cookie)["rows"][0]["turns"] == 4
    assert Signer(SECRET).viewer_of(cookie.partition("=")[2]) == Signer(SECRET).viewer_of(acme)


@pytest.mark.parametrize(
    "secret, words, said",
    [
        ("", ["label.customer:acme"], "SERVE_TOKEN"),
        (SECRET, ["model:m"], "a label and its value"),
        (SECRET, ["customer:a", "--expires", "soon"], "--expires"),
    ],
)
def test_a_token_that_cannot_be_made_says_why(secret, words, said):
    run = run_cli({"TURNSTREAM_SERVE_TOKEN": secret}, "token", *words)
    assert (run.returncode, run.stdout) == (2, "") and said in run.stderr
