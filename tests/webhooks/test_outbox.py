import base64
import math
import time
from contextlib import closing, suppress
from email.utils import formatdate

import httpx
import pytest
from standardwebhooks import Webhook

from tests.assertions import raises_code
from tests.stores import run_web_server
from tests.waiting import wait_until
from vidmod.storage.sqlite import Database
from vidmod.webhooks import Outbox, Receiver

SECRET = f"whsec_{base64.b64encode(bytes(range(32))).decode()}"


class RecordingHandler:
    """Responds to a message's first delivery with `data.status`, and to a retry with 200."""

    def __init__(self):
        self.calls = []

    def __call__(self, request):
        event = Webhook(SECRET).verify(request.body, dict(request.headers))
        call = request.path, request.headers["webhook-id"], event["type"]
        status = 200 if call in self.calls else event["data"].get("status", 200)
        self.calls.append(call)
        return status, {"Location": "/elsewhere"}, b""


def test_a_rejected_message_is_retried_with_its_id_and_blocks_no_other():
    with run_web_server(handler := RecordingHandler()) as url:
        outbox = Outbox(Database(None), Receiver.from_urls([url], SECRET))
        outbox.add_message("moved", {"status": 307})
        outbox.add_message("née \N{SNOWMAN}", {})
        with outbox:
            wait_until(lambda: not outbox.pending_count)
    first, second, retry = handler.calls
    assert (first[2], second[2], retry) == ("moved", "née \N{SNOWMAN}", first)


def test_pending_messages_survive_a_restart_and_a_url_change(tmp_path):
    with run_web_server(handler := RecordingHandler()) as url:
        with closing(Database(tmp_path / "db")) as database:
            outbox = Outbox(database, Receiver.from_urls([f"{url}/old"], SECRET))
            outbox.add_message("kept", {})
            with suppress(ZeroDivisionError):
                database.run_transaction(lambda: (outbox.add_message("undone", {}), 1 / 0))
        with (
            closing(Database(tmp_path / "db")) as database,
            Outbox(database, Receiver.from_urls([f"{url}/new"], SECRET)) as outbox,
        ):
            wait_until(lambda: not outbox.pending_count)
    assert [(path, type) for path, _, type in handler.calls] == [("/new", "kept")]


def test_a_gone_receiver_gets_no_request_until_a_restart():
    database = Database(None)
    with run_web_server(handler := RecordingHandler()) as url:
        receivers = Receiver.from_urls([url], SECRET)
        with Outbox(database, receivers) as outbox:
            outbox.add_message("first", {"status": 410})
            outbox.add_message("second", {})
            assert outbox.drain(math.inf) == 2
            assert outbox.is_healthy and len(handler.calls) == 1
        with Outbox(database, receivers) as outbox:
            wait_until(lambda: not outbox.pending_count)
    assert [type for _, _, type in handler.calls] == ["first", "first", "second"]


def test_retry_after_delays_every_message_to_the_receiver():
    times = []

    def respond(_):
        times.append(time.monotonic())
        return (429, {"Retry-After": "1"}, b"") if len(times) == 1 else (200, {}, b"")

    with (
        run_web_server(respond) as url,
        Outbox(Database(None), Receiver.from_urls([url], SECRET)) as outbox,
    ):
        outbox.add_message("first", {})
        outbox.add_message("second", {})
        wait_until(lambda: not outbox.pending_count)
    assert len(times) == 3 and times[1] - times[0] >= 1


def test_retry_after_is_a_number_or_a_date():
    expected_seconds = {
        "7200": 7200,
        formatdate(time.time() + 7200, usegmt=True): 7200,
        time.asctime(time.gmtime(time.time() + 7200)): 7200,
        "9" * 400: 86400,
        formatdate(0, usegmt=True): 0,
        "-5": 0,
        "nan": 0,
    }
    with run_web_server(lambda r: (503, {"Retry-After": r.body.decode()}, b"")) as url:
        [receiver] = Receiver.from_urls([url], SECRET)
        with httpx.Client() as client:
            for value, seconds in expected_seconds.items():
                failure = receiver.send_message(client, "msg_1", value)
                assert failure.retry_after_seconds == pytest.approx(seconds, rel=0.1)


@pytest.mark.parametrize(
    ("url", "secret", "code"),
    [
        ("hooks.example", SECRET, "invalid_url"),
        ("https://hooks.example", None, "weak_secret"),
        ("https://hooks.example", "whsec_c2hvcnQ=", "weak_secret"),
    ],
)
def test_an_invalid_url_or_a_weak_secret_is_rejected(url, secret, code):
    with raises_code(code):
        Receiver.from_urls([url], secret)
