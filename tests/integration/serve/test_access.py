"""Who gets an answer, and what a bad question gets."""

import json
import uuid
from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from tests.support.cluster import Topics
from tests.support.processes import run_cli
from tests.support.serve import Serve
from tests.support.summaries import priced_turn, publish, summaries_of

VIEWS = [
    "/",
    "/usage",
    "/changes",
    "/turn-costs",
    "/cache",
    "/turns",
    "/turns/a",
    "/sessions",
    "/sessions/s",
    "/budgets",
]
API = [f"/api{view}" for view in ("/overview", *VIEWS[1:])]
FORM = {"Content_Type": "application/x-www-form-urlencoded"}


@pytest.fixture(scope="module")
def app(kafka):
    environment = {"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_APP_ID": f"test-{uuid.uuid4().hex[:12]}"}
    environment["TURNSTREAM_PARTITIONS"] = "1"
    publish(Topics(environment).settings, summaries_of(priced_turn("a", labels={"customer": "acme"})))
    return environment


@pytest.fixture(scope="module")
def servers(app, tmp_path_factory):
    budgets = tmp_path_factory.mktemp("budgets") / "budgets.toml"
    budgets.write_text(
        '[[budget]]\nlabel = "customer"\nvalue = "acme"\nperiod = "day"\namount = 1\nname = "acme\'s"'
    )
    with (
        Serve(tmp_path_factory.mktemp("open"), app) as one,
        Serve(
            tmp_path_factory.mktemp("locked"),
            app,
            serve_token="s3cret",
            budgets_file=budgets,
            allowed_hosts="usage.example",
        ) as other,
    ):
        yield one.wait_ready(120), other.wait_ready(120)


@pytest.fixture
def unlocked(servers):
    return servers[0]


@pytest.fixture
def locked(servers):
    return servers[1]


@pytest.mark.parametrize("path", [*VIEWS, *API])
def test_only_the_token_or_this_machine_gets_an_answer(unlocked, locked, path):
    for headers in ({}, {"Authorization": "Bearer s3cre"}, {"Cookie": "turnstream_sign_in=9999999999.00"}):
        status, _, body = locked.request(path, **headers)
        assert status == 401 and b"acme" not in body
    for host, status in (("usage.example", 200), ("other.example", 403)):
        assert locked.request(path, Authorization="Bearer s3cret", Host=host)[0] == status
    assert unlocked.request(path)[0] == 200
    status, _, body = unlocked.request(path, Host="usage.example")
    assert status == 403 and b"acme" not in body


@pytest.mark.parametrize(
    "wanted, reached", [("/turns?sort=cost",) * 2, ("//x.example", "/"), ("/\\x.example", "/")]
)
def test_signing_in_leads_only_to_our_own_pages(locked, wanted, reached):
    assert locked.request("/sign-in", "POST", "token=wrong", **FORM)[0] == 401
    status, headers, _ = locked.request("/sign-in", "POST", f"token=s3cret&next={quote(wanted)}", **FORM)
    assert (status, headers["Location"]) == (303, reached)
    cookie = headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "s3cret" not in cookie
    assert locked.request("/api/usage", Cookie=cookie.partition(";")[0])[0] == 200


def test_metrics_need_no_token_and_name_no_customer(locked):
    status, text = locked.get("/metrics")
    assert status == 200 and 'turnstream_budget_used_ratio{budget="budget 1"}' in text and "acme" not in text
    assert b"""{budget="acme's"}""" in locked.request("/metrics", Authorization="Bearer s3cret")[2]


def test_report_needs_no_token_where_it_can_read_the_data_folder(locked, app):
    run = run_cli(app | {"TURNSTREAM_DATA_DIR": str(locked.data_dir)}, "report")
    assert json.loads(run.stdout)["cost_nano_usd"] == 10**9


def test_it_refuses_to_start_beyond_loopback_without_a_token_or_on_a_folder_in_use(app, unlocked):
    same = app | {"TURNSTREAM_DATA_DIR": str(unlocked.data_dir)}
    for changed, said in (({"TURNSTREAM_WEB_HOST": "0.0.0.0"}, "SERVE_TOKEN"), ({}, "another `serve`")):
        run = run_cli(same | changed, "serve")
        assert run.returncode == 2 and said in run.stderr


@pytest.mark.parametrize(
    "path, said",
    [
        ("/usage?by=label.", "by: expected"),
        ("/changes?by=day", "give its period with since and until"),
        ("/usage?since=1d&since=2d", "since: expected it once"),
        ("/usage?by=day&zone=posixrules%ff", "zone: expected"),
        ("/usage?" + "&".join(["where=model:m"] * 200), "at most 32"),
        ("/turns?sort=1", "sort: expected"),
        ("/turns?offset=99999999999999999999", "offset: expected"),
        ("/turns/" + "x" * 300, "at most 256 bytes"),
        ("/sessions?percent=%C2%B2", "percent: expected"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_question_gets_a_400_that_names_the_cause(unlocked, path, said):
    status, _, body = unlocked.request(f"/api{path}")
    assert status == 400 and said in json.loads(body)["error"]
    status, _, body = unlocked.request(path)
    assert status == 400 and said in body.decode().lower()


def test_the_api_refuses_a_misspelt_parameter_and_the_page_names_it(unlocked):
    status, _, body = unlocked.request("/api/usage?wher=model:m")
    assert status == 400 and "expected only these parameters" in json.loads(body)["error"]
    assert b"no use for wher" in unlocked.request("/usage?wher=model:m")[2]
    assert unlocked.json("/api/usage?utm_source=mail")["rows"][0]["turns"] == 1
    assert "Did you mean label.customer:acme?" in unlocked.json("/api/usage?where=customer:Acme")["hints"][0]


def test_a_huge_url_gets_a_400_and_what_is_not_there_a_404(unlocked):
    assert unlocked.request("/api/usage?by=" + "x" * 20_000)[0] == 400
    assert {unlocked.request(path)[0] for path in ("/turns/b", "/api/sessions/b", "/static/x", "/x")} == {404}
    assert unlocked.request("/api/usage", "POST")[0] == 405


def test_a_turn_says_that_the_feed_and_the_mirror_are_off(unlocked):
    page = unlocked.request("/turns/a")[2].decode()
    assert "The job-events feed is off" in page and "The Temporal mirror is off" in page


def test_the_oddest_ids_and_times_that_a_summary_can_hold_break_no_view(environment, tmp_path):
    odd = {
        "\0\n%2F": "0001-01-01T00:00Z",
        "a/../b": "9999-12-31T23:59Z",
        "\u202e😀": "1969-12-31T23:59Z",
    }
    events = [
        event
        for id, at in odd.items()
        for event in priced_turn(
            id, at=datetime.fromisoformat(at), window=9, session_id=id, labels={id: id, "": ""}
        )
    ]
    publish(Topics(environment).settings, summaries_of(events))
    with Serve(tmp_path, environment) as serve:
        days = [row["day"] for row in serve.wait_ready(120).json("/api/usage?by=day")["rows"]]
        assert days == [
            "0001-01-01",
            "1969-12-31",
            f"{datetime.now(UTC):%Y-%m-%d}",
        ]  # no call is made in 9999
        for zone in ("UTC", "Asia/Tokyo", "America/Lima"):
            for id in (quote(id, safe="") for id in odd):
                views = (
                    f"/?by=label.{id}&",
                    "/usage?by=hour&",
                    "/turns?",
                    "/sessions?",
                    "/changes?",
                    "/cache?",
                )
                for view in (*views, f"/turns/{id}?", f"/sessions/{id}?"):
                    assert serve.request(f"{view}zone={zone}")[0] == 200, (view, serve.log())
            for period in (
                "since=0001-01-01",
                "until=0001-01-01T00:01Z",
                "until=9999-12-31T23:59Z",
                "since=9999-12-31",
            ):
                for view in ("/", "/changes", "/turns", "/api/usage"):
                    assert serve.request(f"{view}?{period}&zone={zone}")[0] in (200, 400), serve.log()
