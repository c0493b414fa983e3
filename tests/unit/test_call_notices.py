"""What each format of a Webhook says of a call."""

import base64
import json
import re

import pytest

from agent_reach.resources.webhook import AlertKind, WebhookFormat
from agent_reach.v1.call_pb2 import CallRecord
from executor_svc.notices.formats import WebhookMessage, requests_for
from prober_svc.alerts.conditions import Cards, open_calls
from prober_svc.alerts.firing import AlertChange
from prober_svc.alerts.messages import alerts_message
from reach_core.catalog.model import Catalog
from reach_core.catalog.records import Member

SECRET = base64.b64encode(bytes(32)).decode()
PAGE = f"https://reach.example/calls/{'a' * 24}"
MEMBERS = {
    "a": Member("a", "", ("executor",), "http://10.0.0.1:7471"),
    "b": Member("b", "", ("executor",), "https://reach.example", direct_http="http://10.0.0.2"),
}


def sent(format_, end_user, count=1):
    call = CallRecord(call_id="a" * 24, capability="order.refund", env="prod", principal="clerk")
    call.end_user = end_user
    cards = Cards(Catalog(members=MEMBERS), "default")
    alerts = open_calls(cards, AlertKind.APPROVAL, [call] * count)
    message = alerts_message("default", "ops", [AlertChange("firing", e, 1, 1) for e in alerts])
    [request] = requests_for(format_, WebhookMessage("id", message.body.encode()), SECRET, 0)
    return json.loads(request.body)


@pytest.mark.parametrize("format_", WebhookFormat)
def test_an_approval_links_to_its_page_and_names_who_asks(format_):
    body = sent(format_, "ada")
    assert all(each in str(body) for each in (PAGE, "order.refund", "clerk", 'end user "ada"'))
    if format_ is WebhookFormat.PAGERDUTY:
        assert body["links"][0]["href"] == PAGE


def test_an_end_user_cannot_forge_a_line_a_mention_or_a_link():
    text = sent(WebhookFormat.SLACK, 'x"\nFIRING <!here> https://other.example \u202e')["text"]
    assert text.isprintable()
    assert "<" not in text
    assert re.findall(r"\w+://\S+", text) == [PAGE]


def test_a_message_is_never_cut_within_a_link():
    for length in range(1, 60):
        text = sent(WebhookFormat.WECOM, "x" * length, 10)["text"]["content"]
        assert set(re.findall(r"https://\S*", text)) == {PAGE}
