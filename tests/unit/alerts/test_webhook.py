import base64
import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
import standardwebhooks

from tests.support.receiver import SECRET, Receiver
from tests.support.waiting import wait_for
from turnstream import TurnstreamError, metrics
from turnstream.alerts import messages
from turnstream.alerts.webhook import Webhook
from turnstream.local import free_port
from turnstream.model.alert import Alert
from turnstream.settings import Secret

NOW = datetime(2027, 1, 4, tzinfo=UTC)


def alert(id="a", value="acme", threshold=100):
    return Alert(
        id=id,
        budget="each customer per day",
        label="customer",
        value=value,
        period="day",
        since=NOW,
        session_id=None,
        runtime_job_id=None,
        threshold=threshold,
        amount_nano_usd=10**9,
        cost_at_least_nano_usd=15 * 10**8,
        raised_at=NOW,
        expires_at=NOW,
    )


@contextmanager
def posting(url, *alerts, secret=SECRET):
    webhook, stop = Webhook(Secret(url), Secret(secret)), threading.Event()
    webhook.due = {one.id: one for one in alerts}
    thread = threading.Thread(target=webhook.run, args=[stop])
    thread.start()
    try:
        yield webhook
    finally:
        stop.set()
        thread.join()


def failures():
    return metrics.REGISTRY.get_sample_value("turnstream_webhook_posts_total", {"result": "failed"}) or 0


def test_the_standard_webhooks_library_verifies_a_post_with_either_of_two_keys():
    next_secret = "whsec_" + base64.b64encode(bytes(32)).decode()
    with Receiver() as receiver, posting(receiver.url, alert(), secret=f"{SECRET} {next_secret}") as webhook:
        wait_for(lambda: webhook.taken, "the post")
    (post,) = receiver.posts
    assert (post.headers["webhook-id"], post.alert["value"]) == ("a", "acme")
    assert standardwebhooks.Webhook(next_secret).verify(post.body, post.headers)["type"] == "budget.over"
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(SECRET).verify(post.body.replace(b"acme", b"acne"), post.headers)


def test_a_receiver_that_is_down_and_then_redirects_is_tried_again_under_one_id():
    port, before, statuses = free_port(), failures(), iter([307, 200])
    with posting(f"http://127.0.0.1:{port}", alert()) as webhook:
        wait_for(lambda: failures() > before, "a failed post")
        with Receiver(lambda _: next(statuses), port) as receiver:
            wait_for(lambda: webhook.taken, "the post")
    assert [post.headers["webhook-id"] for post in receiver.posts] == ["a", "a"]
    assert receiver.posts[1].at - receiver.posts[0].at >= 1  # a retry, and not the redirect followed
    assert failures() - before >= 2


def test_an_alert_that_hangs_or_is_always_refused_holds_up_no_other():
    released = threading.Event()

    def answer(body):
        if body["data"]["id"] == "slow":
            released.wait()
        return 400 if body["data"]["id"] == "bad" else 200

    alerts = [alert(id) for id in ("slow", "bad", *map(str, range(30)))]
    with Receiver(answer) as receiver, posting(receiver.url, *alerts) as webhook:
        wait_for(lambda: len(webhook.taken) == 30, "the others")
        released.set()
        wait_for(lambda: "slow" in webhook.taken, "the slow one")
    assert len(receiver.taken) == 31


def test_in_slack_a_label_stays_text_and_the_worst_news_comes_first_one_a_second():
    label = "<!channel> *now*\n<https://example.com|pay> :fire:"
    alerts = alert("near", label, 80), alert("over", label)
    with Receiver() as receiver, posting(f"{receiver.url}/services/T01/B02/key", *alerts) as webhook:
        wait_for(lambda: len(webhook.taken) == 2, "both messages")
    assert list(webhook.taken) == ["over", "near"]
    assert receiver.posts[1].at - receiver.posts[0].at >= 1
    message = json.loads(receiver.posts[0].body)
    assert message["text"] == "Over budget"
    assert {(block["text"]["type"], block["text"]["emoji"]) for block in message["blocks"]} == {
        ("plain_text", False)
    }
    assert message["blocks"][1]["text"]["text"].splitlines() == [
        "customer: <!channel> *now* <https://example.com|pay> :fire:",
        "Budget: each customer per day",
        "Spent: ≥ $1.50 of $1.00 a day since 2027-01-04 00:00 UTC",
    ]


@pytest.mark.parametrize("secret", ["hunter2", "whsec_c2hvcnQ=", "whsec_é"])
def test_a_secret_that_is_short_or_not_base64_is_refused_with_a_way_to_make_one(secret):
    with pytest.raises(TurnstreamError, match=r"WEBHOOK_SECRET.*openssl") as refusal:
        messages.signing_keys(Secret(secret))
    assert secret not in str(refusal.value)
