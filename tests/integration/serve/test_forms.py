"""The page's forms and links, sent by a real browser to `serve` over a file."""

import csv
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.integration.serve.browser import figure
from tests.support.events import observation, outcome, priced, transform, usage
from tests.support.serve import Serve
from tests.support.summaries import priced_turn
from turnstream.local import free_port

NOW = datetime.now(UTC)
OCTOBER = datetime(2026, 10, 1, 12, tzinfo=UTC)
DAY = timedelta(days=1)

pytestmark = pytest.mark.timeout(900)  # the first run may install a browser


def placed(events, at=OCTOBER, **envelope):
    return [one | {"occurred_at": at.isoformat(), **envelope} for one in events]


def events():
    acme, globex = {"labels": {"customer": "acme", "k8s:pod": "a,b"}}, {"labels": {"customer": "globex"}}
    cached = usage(2_000_000, 0, cache_read_input_tokens=1_000_000, cache_write_input_tokens=400_000)
    small = {"model": "claude-haiku-4-5", "cache_write_1h_input_tokens": 0}
    overflow = {"failure_cause": "context_window_exceeded"}
    return [
        *priced_turn("first", 9_000_000, at=OCTOBER - 7 * DAY, **acme),
        *priced_turn("second", 1_000_000, at=OCTOBER - 7 * DAY, **globex),
        *placed(
            [priced("cached", "a", usage=cached, **small), outcome("cached", 1)], OCTOBER + 2 * DAY, **globex
        ),
        *placed(
            [priced("mixed", "a", 3400, 0, **small), priced("mixed", "b", 100_000, 0), outcome("mixed", 2)],
            **acme,
        ),
        *placed([priced("new", "a", model="too-new"), outcome("new", 1)], OCTOBER - 40 * DAY),
        *priced_turn("full", 95, at=NOW - 2 * DAY, window=100, session_id="compacted"),
        *priced_turn("helper", 5, at=NOW - 2 * DAY, window=100, session_id="compacted", parent_job_id="full"),
        *placed(
            [transform("shrunk", "t"), outcome("shrunk", 0, "failed")], NOW - DAY, session_id="compacted"
        ),
        *placed(
            [observation("over", "a", usage=None, **overflow), outcome("over", 1, "failed", **overflow)],
            NOW,
            session_id="overflowed",
        ),
        *(
            one
            for n in range(201)
            for one in priced_turn(
                f"child-{n:03}", 1, at=OCTOBER - 60 * DAY + n * DAY / 999, parent_job_id="first"
            )
        ),
    ]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "events.jsonl").write_text("\n".join(map(json.dumps, events())))
    with Serve(folder, {"TURNSTREAM_BROKERS": f"127.0.0.1:{free_port()}"}, folder / "events.jsonl") as serve:
        yield f"http://127.0.0.1:{serve.wait_ready(120).port}"


def add_filter(page, key, value):
    if not page.get_by_label("Equals").is_visible():
        page.get_by_text("Filter", exact=True).click()
    page.get_by_label("Only where").select_option(label=key)
    page.get_by_label("Equals").fill(value)
    with page.expect_navigation():
        page.get_by_role("button", name="Apply").click()


def first_cells(page):
    return page.locator("tbody td:first-child")


def test_the_report_is_grouped_by_one_key_with_a_total_and_downloaded_under_its_dates(page):
    page.goto("/usage")
    page.get_by_text("Dates", exact=True).click()
    page.get_by_label("First day").fill("2026-10-01")
    page.get_by_label("Last day").fill("2026-10-03")
    page.get_by_label("Time zone").fill("utc ")
    page.get_by_role("button", name="Set dates").click()
    expect(page.locator("#period")).to_have_text("1 Oct 2026 to 3 Oct 2026 (UTC)")
    page.get_by_label("Group by").select_option("model")
    page.get_by_role("button", name="Show").click()
    expect(first_cells(page)).to_have_text(["claude-haiku-4-5", "claude-sonnet-4-5"])
    expect(page.locator("tfoot")).to_have_text(re.compile(r"Total\s+2\s+3\s.*\$1\.50\s*$", re.DOTALL))
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    assert download.value.suggested_filename == "usage-2026-10-01-to-2026-10-03.csv"
    with open(download.value.path(), newline="") as file:
        assert [row["cost_usd"] for row in csv.DictReader(file)] == ["1.203400000", "0.300000000"]
    page.get_by_label("Group by").select_option("week")
    page.get_by_role("button", name="Show").click()
    expect(first_cells(page)).to_have_text(["2026-09-28"])


def test_a_slip_is_taken_as_meant_or_comes_back_in_its_form(page):
    page.goto("/turns?utm_source=mail&since=2026/9/1")
    expect(page.locator(".notice")).to_have_count(0)
    add_filter(page, "status", "Faild")
    expect(page.get_by_role("alert")).to_contain_text("expected a status")
    expect(page.get_by_label("Equals")).to_have_value("Faild")
    add_filter(page, "status", "Failed ")
    expect(page.locator("tbody a")).to_have_text(["over", "shrunk"])
    expect(page.locator("#period")).to_contain_text("Since 1 Sep 2026")


def test_values_are_offered_and_one_that_no_turn_has_leads_to_the_nearest(page):
    page.goto("/turns")
    page.get_by_text("Filter", exact=True).click()
    expect(page.locator("#values option")).to_have_text(["acme", "globex"])
    add_filter(page, "customer", "Acme")
    expect(page.locator(".empty")).to_contain_text("Nothing matches")
    page.get_by_text("Show that instead").click()
    expect(page.locator("tbody a")).to_have_text(["mixed", "first"])
    page.goto("/turns")
    add_filter(page, "k8s:pod", "a,b")
    expect(page.locator("tbody a")).to_have_text(["mixed", "first"])
    add_filter(page, "model", "claude-haiku-4-5")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(r"\$0\.0034\s+of \$0\.303"))


def test_a_period_is_linked_by_its_dates_and_goes_along_through_every_tab(page):
    page.goto("/turns?since=7d&where=provider:anthropic")
    page.get_by_text("Link to these dates").click()
    expect(page).to_have_url(re.compile(rf"since={NOW - 7 * DAY:%Y-%m-%d}.*until="))
    page.get_by_text("Yesterday").click()
    expect(page).to_have_url(re.compile(rf"since={NOW - DAY:%Y-%m-%d}&until={NOW:%Y-%m-%d}"))
    asked = page.url.partition("?")[2]
    for tab in ("Budgets", "Report", "Sessions"):
        page.get_by_role("navigation", name="Views").get_by_text(tab).click()
        expect(page.locator("h1")).to_have_text(tab)
        assert page.url.endswith(asked)
    expect(page.locator(".empty")).to_contain_text("Nothing matches")


def test_a_months_axis_starts_on_its_first_day_and_a_customer_keeps_its_colour(page):
    def colours():
        return {
            row.inner_text().strip(): row.locator(".swatch").get_attribute("class")
            for row in first_cells(page).all()
        }

    page.goto("/?period=2026-09")
    september = colours()
    page.goto("/?since=2026-10-01&until=2026-10-05")
    october = colours()
    assert (list(september), list(october)) == (
        ["acme", "globex"],
        ["globex", "acme"],
    ) and september == october
    expect(page.locator(".chart:has(.bars .point)")).to_have_count(2)
    assert page.evaluate("document.querySelector('.chart').layout.xaxis.range[0]") == "2026-09-30T12:00"


def test_the_answers_say_what_changed_what_a_turn_costs_and_what_the_cache_saved(page):
    page.goto("/changes?since=2026-09-28&until=2026-10-05")
    expect(figure(page, "Change")).to_have_text("\N{MINUS SIGN}$8.50")
    expect(page.locator("#by-1 tbody td:last-child")).to_have_text(["\N{MINUS SIGN}$8.70", "+$0.20"])
    page.get_by_text("Per turn").click()
    expect(figure(page, "Median")).to_have_text("$0.303")
    page.get_by_role("link", name="Cache", exact=True).click()
    expect(page.locator(".figure .value")).to_have_text(["$0.90", "$0.10", "$0.80"])


def test_a_reason_names_its_model_and_remedy_and_leads_to_its_turns(page):
    page.goto("/")
    reason = page.locator("#unknown li", has_text="no price")
    expect(reason).to_contain_text("Models: too-new.")
    expect(reason.locator("code")).to_have_text("turnstream reprice --apply")
    reason.get_by_role("link").click()
    page.get_by_role("link", name="new", exact=True).click()
    expect(page.locator("#why")).to_contain_text(re.compile("no price for too-new.*TURNSTREAM_PRICES_FILE"))


def test_sessions_have_their_last_known_state_and_the_box_finds_an_id(page):
    page.goto("/sessions")
    expect(page.locator("tbody tr")).to_have_text([re.compile("overflowed.*Overflowed", re.DOTALL)])
    for id, heading in (
        (" first ", "Turn first"),
        ("nobody", "Not found"),
        ("compacted", "Session compacted"),
    ):
        page.get_by_role("searchbox").fill(id)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(heading)
    expect(figure(page, "Context used")).to_have_text("unknown")
    expect(page.locator("tbody .name .badge")).to_have_text(["Child turn", "Compacted"])
    expect(page.locator("#occupancy .shapelayer path")).to_have_count(1)


def test_every_child_can_be_reached(page):
    page.goto("/turns/first")
    expect(page.locator("#children")).not_to_contain_text("child-200")
    page.get_by_text("All 201 child turns").click()
    expect(page.locator("tbody a").first).to_have_text("child-200")


def test_a_tab_that_is_left_open_says_how_old_it_is(page):
    page.clock.install()
    page.goto("/turns")
    page.clock.fast_forward("10:00")
    expect(page.locator("#freshness")).to_have_text("Loaded 10 minutes ago · Reload")


def test_two_pages_on_one_host_stay_signed_in_and_a_download_asks_for_the_token(page, tmp_path):
    (tmp_path / "events.jsonl").write_text("\n".join([*map(json.dumps, priced_turn("a")), "no event"]))
    with (
        Serve(tmp_path / "one", {}, tmp_path / "events.jsonl", serve_token="one") as one,
        Serve(tmp_path / "two", {}, tmp_path / "events.jsonl", serve_token="two") as two,
    ):
        first, second = (f"http://127.0.0.1:{serve.wait_ready(120).port}" for serve in (one, two))
        assert page.goto(f"{first}/sign-in?next=/usage").ok
        for token, shown in (("two", "That is not the token"), ("one", "Some of the input was not read")):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(shown)
        expect(page.locator("tfoot")).to_contain_text("≥ $1.00")
        assert page.goto(f"{second}/api/usage?format=csv").status == 401
        page.get_by_label("Token").fill("two")
        with page.expect_download():
            page.keyboard.press("Enter")
        assert page.goto(f"{first}/turns").ok
        page.get_by_text("Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        assert page.goto(f"{second}/turns").ok
