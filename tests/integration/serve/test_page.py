"""Each view in a real browser, on `turnstream dev --sample`."""

import csv
import json
import re
import uuid
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from tests.integration.serve.browser import DESKTOP, PHONE, figure
from tests.support.cluster import Topics
from tests.support.events import transform
from tests.support.processes import TURNSTREAM, run_cli
from tests.support.serve import Serve
from tests.support.summaries import priced_turn
from tests.support.waiting import wait_for
from turnstream.demo import sample_weeks
from turnstream.local import Process, free_port
from turnstream.model.events import OutcomeEvent
from turnstream.model.money import dollars

DOCS = Path(__file__).parents[3] / "docs"
HOSTILE = '=<img src=x onerror=alert(1)><a href="x">%{y}</a>\'/?#&' + "w" * 150
VIEWS = {
    "/": ("Overview", 2),
    "/?by=model&since=24h&zone=Asia/Tokyo": ("Overview", 2),
    "/changes": ("What changed", 0),
    "/turn-costs": ("Cost per turn", 0),
    "/cache": ("Cache", 0),
    "/running": ("Running", 0),
    "/usage?by=day,label.customer": ("Report", 0),
    "/turns": ("Turns", 0),
    "/turns/parent": ("Turn parent", 1),
    f"/turns/{quote(HOSTILE, safe='')}": (f"Turn {HOSTILE}", 1),
    "/sessions?percent=50": ("Sessions", 0),
    "/sessions/s": ("Session s", 2),
    "/budgets": ("Budgets", 0),
}

FITS = (
    "[...document.querySelectorAll('html, .scroll, .value')].every(one => one.scrollWidth <= one.clientWidth)"
)

pytestmark = pytest.mark.timeout(900)  # the first run may install a browser


def own_events():
    now = {"at": datetime.now(UTC)}
    call, end = priced_turn("parent", 90_000, window=100_000, trace_id="trace", **now)
    shrink = transform("parent", "t", before_bytes=900, after_bytes=300) | {
        "occurred_at": call["occurred_at"]
    }
    call["observation"]["usage"] |= {"cache_write_input_tokens": 40_000}
    call["observation"] |= {"cache_write_1h_input_tokens": 0, "billed_units": {"web_searches": 3}}
    cut = priced_turn("..", parent_job_id="parent", trace_id="trace", **now)
    cut[0]["observation"]["usage_at_least"] = cut[0]["observation"].pop("usage")
    return [
        *(shrink, call, end, *cut),
        {"server": "files", "tool": HOSTILE, "outcome": "ok", "elapsed_millis": 41, "trace_id": "trace"},
        *priced_turn(HOSTILE, 900 * 10**6, session_id=HOSTILE, labels={"customer": HOSTILE}, **now),
    ]


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    ports = {f"TURNSTREAM_{name}_PORT": str(free_port()) for name in ("SERVE", "GATEWAY")}
    log = tmp_path_factory.mktemp("dev") / "log"
    with Process("dev", [*TURNSTREAM, "dev", "--sample"], log=log, environment=ports) as process:
        process.wait_until(lambda: "Metrics:" in process.output(), 600)
        address = re.search(r"Page: (\S+)/", process.output())[1]
        gateway = re.search(r"Gateway: (\S+)", process.output())[1]
        urlopen(gateway, "\n".join(map(json.dumps, own_events())).encode()).close()

        def get(path):
            with urlopen(address + path) as response:
                return response.read().decode()

        # The sample depends on the time, so this count may be a few turns off.
        turns = sum(isinstance(one, OutcomeEvent) for one in sample_weeks.weeks_until(datetime.now(UTC)))
        environment = dict(re.findall(r"^export (\w+)=(.*)", process.output(), re.MULTILINE))

        def is_settled():
            rows = map(json.loads, run_cli(environment, "lag").stdout.splitlines())
            lags = [row["lag_records"] for row in rows if not row["group"].endswith(".relay")]
            return not any(lags) and json.loads(get("/api/usage"))["rows"][0]["turns"] > turns - 50

        wait_for(is_settled, "the sample", 300)
        yield SimpleNamespace(
            address=address,
            gateway=gateway,
            get=get,
            json=lambda path: json.loads(get(path)),
            environment=environment,
        )


@pytest.fixture
def address(dev):
    return dev.address


@pytest.mark.parametrize("path", VIEWS, ids=lambda path: path[:20])
def test_each_view_draws_itself_and_fits_a_desktop_and_a_phone(page, path):
    heading, charts = VIEWS[path]
    assert page.goto(path).ok
    expect(page.locator("h1")).to_have_text(heading)
    expect(page.locator(".chart:has(.bars .point)")).to_have_count(charts)
    assert page.locator("tbody tr").count() > 0
    assert page.locator("main img, main a[href=x]").count() == 0
    backgrounds = set()
    for size, scheme in ((DESKTOP, "light"), (PHONE, "dark")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        wait_for(lambda: page.evaluate(FITS), "the view and each table and figure in it to fit")
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_the_overview_shows_the_apis_figures_and_a_label_stays_text_in_its_chart(page, dev):
    page.goto("/?where=status:completed&where=status:failed")  # the running turns go on spending
    (total,) = dev.json("/api/usage?where=status:completed&where=status:failed")["rows"]
    expect(figure(page, "Cost")).to_have_text(dollars(total["cost_at_least_nano_usd"], at_least=True))
    expect(page.locator("#unknown")).to_contain_text("A call does not say which provider served it")
    expect(page.locator("#failures")).to_contain_text("Timeout")
    expect(page.locator("tbody a").first).to_have_text(HOSTILE)
    page.locator(".chart .bars .point").first.hover(force=True)
    expect(page.locator(".hoverlayer").first).to_contain_text(f"{HOSTILE}: $900.00")


def test_a_turn_shows_its_calls_children_and_tools_and_a_child_why_it_is_unknown(page, dev):
    wait_for(lambda: dev.json("/api/turns/parent")["tool_calls"], "the tool call in Temporal", 300)
    page.goto("/turns/parent")
    expect(figure(page, "Cost")).to_have_text("$0.13")
    expect(page.locator("#calls .shapelayer path")).to_have_count(1)
    expect(page.locator("#calls")).to_contain_text("from 900 to 300 bytes")
    expect(page.locator("#calls tbody")).to_contain_text("90.0%")
    for table in ("#lines", "#calls"):
        expect(page.locator(f"{table} tbody")).to_contain_text(
            re.compile(r"claude-haiku-4-5.*Web searches: 3.*40,000", re.DOTALL)
        )
    expect(page.locator("#tools")).to_contain_text("with 1 other turn")
    expect(page.locator("#tools")).to_contain_text(HOSTILE)
    expect(page.locator("#children .card-heading")).to_contain_text("≥ $0.23")
    page.locator("#children tbody a").click()
    expect(page.locator("#why")).to_contain_text("a call has no input or no output count")
    expect(page.locator("#calls tbody")).to_contain_text("≥ 1,000,000")
    page.get_by_role("link", name="s", exact=True).click()
    expect(figure(page, "Context used")).to_have_text("90.0%")


def test_a_recent_turn_of_the_sample_has_tool_calls(dev):
    rows = dev.json("/api/turns?since=20h&sort=cost&where=status:completed")["rows"]
    job = next(row["runtime_job_id"] for row in rows if (row["call_count"] or 0) > 2)
    wait_for(lambda: dev.json(f"/api/turns/{job}")["tool_calls"], "its tool calls in Temporal", 300)


def test_turns_can_be_filtered_sorted_and_paged_by_keyboard_alone(page, dev):
    def press_on(text):
        for _ in range(150):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent.trim()") == text:
                assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reached {text}")

    page.goto("/turns?until=today")
    press_on("Filter")
    for keys in ("customer", "acme"):
        page.keyboard.press("Tab")
        page.keyboard.type(keys)
    page.keyboard.press("Enter")
    page.wait_for_url("**/turns?until=today&where=label.customer:acme")
    press_on("Most expensive")
    page.wait_for_url("**sort=cost**")
    press_on("Next")
    page.wait_for_url("**offset=50")
    rows = dev.json("/api/turns?until=today&where=label.customer:acme&sort=cost&limit=100")["rows"]
    expect(page.locator("tbody a")).to_have_text([row["runtime_job_id"] for row in rows[50:]])
    costs = [row["cost_at_least_nano_usd"] for row in rows]
    assert costs == sorted(costs, reverse=True) and {row["labels"]["customer"] for row in rows} == {"acme"}


def test_the_report_is_regrouped_and_downloaded_without_formulas(page):
    page.goto("/usage")
    page.get_by_label("then by").select_option("provider")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("tbody td").nth(1)).to_have_text("anthropic")
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    with open(download.value.path(), newline="") as file:
        row = next(csv.DictReader(file))
    assert (row["label.customer"], row["cost_usd"]) == (f"'{HOSTILE}", "900.000000000")


def test_a_budget_that_is_over_shows_on_the_page_in_the_api_and_in_the_gauges(page, dev):
    page.goto("/budgets")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(r"Over.*\$900\.00", re.DOTALL))
    for name, state in (
        ("Globex's contract", "Near"),
        ("Runaway turns", "Over"),
        ("mistyped", "Did you mean label.customer:hooli?"),
    ):
        expect(page.locator(".budget", has_text=name)).to_contain_text(state)
    over = [
        row
        for row in dev.json("/api/budgets")["rows"]
        if (row["budget"], row["state"]) == ("Each customer", "over")
    ]
    assert over[0]["value"] == HOSTILE and over[1:]
    gauges = {
        (sample.name.removeprefix("turnstream_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(dev.get("/metrics"))
        for sample in family.samples
    }
    assert gauges["budget_used_ratio", "Each customer"] == over[0]["used_at_least"]
    assert gauges["budget_values", "Each customer", "over"] >= 2


def test_running_turns_come_most_expensive_first_and_their_views_refresh_themselves(page, dev):
    def send(*events):
        urlopen(dev.gateway, "\n".join(map(json.dumps, events)).encode()).close()

    page.clock.install()
    page.goto("/running")
    expect(page.locator("tbody tr").first).to_contain_text("initech")
    call, end = priced_turn("runaway", 70_000_000, at=datetime.now(UTC), session_id="loop")
    send(call)
    wait_for(lambda: dev.json("/api/turns?where=job:runaway")["rows"], "the open turn")
    page.clock.fast_forward(5000)
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(r"runaway.*≥ \$70\.00", re.DOTALL))
    page.get_by_role("link", name="runaway").click()
    expect(figure(page, "Cost so far")).to_have_text("≥ $70.00")
    send(end)
    expect(figure(page, "Cost")).to_have_text("$70.00")
    page.goto("/turns/turn-late-call")
    expect(page.locator("#revisions")).to_contain_text("A late call to gpt-5 added $0.00575")


def test_each_empty_view_says_how_to_get_data(dev, tmp_path):
    environment = dev.environment | {"TURNSTREAM_APP_ID": uuid.uuid4().hex, "TURNSTREAM_PARTITIONS": "1"}
    Topics(environment)
    advice = dict.fromkeys(
        ("/", "/changes", "/turn-costs", "/cache", "/usage", "/turns", "/sessions"), "Emitter("
    )
    advice |= {"/running": "No turn is running", "/budgets": "BUDGETS_FILE", "/statements": "ARCHIVE_URL"}
    with Serve(tmp_path, environment) as serve:
        for path, said in advice.items():
            assert said in serve.wait_ready(120).get(path)[1], path


def test_the_requests_in_the_docs_are_answered(dev):
    requests = re.findall(r"^GET (.*)", (DOCS / "reference/page.md").read_text(), re.MULTILINE)
    assert requests and all({"rows", "movers"} & dev.json(path).keys() for path in requests)


def test_the_guide_shows_a_customer_their_own_usage(page, dev, tmp_path):
    guide = (DOCS / "guides/customer-usage.md").read_text()
    environment = dev.environment | dict(re.findall(r"^export (\w+)=(.*)", guide, re.MULTILINE))
    with Serve(tmp_path, environment) as serve:
        commands = re.findall(r"^turnstream (token .*)", guide, re.MULTILINE)
        shown, hidden = (run_cli(environment, *command.split()).stdout.strip() for command in commands)
        path = re.search(r'usage.example.com(/api/.*)"', guide)[1]
        assert "rows" in serve.wait_ready(120).json(
            path, Authorization=f"Bearer {shown}", Host="usage.example.com"
        )
        form = re.search(r"<form.*</form>", guide, re.DOTALL)[0].replace("?period=this+month", "")
        for token, costs in ((shown, 1), (hidden, 0)):
            page.goto("about:blank")
            page.set_content(
                form.replace("https://usage.example.com", f"http://127.0.0.1:{serve.port}").replace(
                    "TOKEN", token
                )
            )
            page.get_by_role("button").click()
            expect(page.locator(".scope")).to_have_text("The usage of customer acme")
            expect(figure(page, "Cost")).to_have_count(costs)
