"""What the audit log masks and cuts."""

import base64
import json
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach import jsontext
from agent_reach.call_warnings import CallWarning, WarningKind
from agent_reach.resources import parse_card
from executor_svc.events.audit import shown_arguments
from executor_svc.events.drift import DriftFilter
from reach_core.catalog.card import compile_card
from reach_core.masking.redaction import WITHHELD, Redactor
from reach_core.masking.sensitive import is_sensitive
from tests.support.cards import card, schema

NONE = frozenset()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("password newPassword PASS_WORD X-Api-Key token accessToken client_secret", True),
        ("Authorization card-number cardNo CVV2 userPIN id_card 支付密码 身份证号", True),
        ("max_tokens page_token nextPageToken token_count shipping secretary author sku", False),
    ],
)
def test_usual_names_are_known_in_any_spelling(names, expected):
    assert [name for name in names.split() if is_sensitive(name, NONE) != expected] == []


def test_a_card_names_sensitive_fields_at_any_depth():
    inputs = schema(
        a={"writeOnly": True},
        rows={"items": schema(b={"anyOf": [{"$ref": "#/$defs/hidden"}]}, c="string")},
    )
    inputs["$defs"] = {"hidden": {"format": "password"}}
    document = card("x", "http://127.0.0.1:1", input_schema=inputs, sensitive=["home_phone"])
    arguments = {"a": {"deep": 1}, "rows": [{"b": "b", "c": "c", "HomePhone": 5}]}

    def shown(card, arguments):
        call = SimpleNamespace(card=card, arguments=arguments, undetected=None, sensitive=NONE)
        return shown_arguments(call)

    masked = {"a": "***", "rows": [{"b": "***", "c": "c", "HomePhone": "***"}]}
    assert shown(compile_card(parse_card(document)), arguments) == masked
    assert shown(None, {"a": 1}) == {"a": "***"}


@settings(derandomize=True, deadline=None)
@given(st.text(' "\\/&é密\nab', max_size=80), st.integers(440, 510), st.integers(0, 400))
def test_no_echo_of_a_secret_survives_even_when_cut(rest, padding, rows):
    secret = f"ZQ7{rest}"
    redactor = Redactor(NONE, {"rows": [0] * rows, "login": {"password": secret}})
    redactor.search()
    for echo in (secret, quote(secret, ""), json.dumps(secret), " ".join(secret.split())):
        text = "." * padding + echo
        kept = [redactor.body({"said": text}, 1500), redactor.message(f"No: {text[:499]}…")]
        assert "ZQ" not in json.dumps(kept)


@settings(derandomize=True, deadline=None)
@given(st.text("ab~?é密", min_size=6, max_size=80), st.binary(max_size=5), st.binary(max_size=5))
def test_a_sensitive_argument_is_known_anywhere_in_base64(secret, lead, tail):
    redactor = Redactor(NONE, {"password": secret})
    for alphabet in (base64.b64encode, base64.urlsafe_b64encode):
        echo = alphabet(lead + secret.encode() + tail).decode()
        for kept in (redactor.body(echo, 1500), redactor.message(echo)):
            # What stands for the bytes around it may stay, with its padding.
            assert "***" in kept
            assert len(kept.strip("=").replace("***", "")) <= (len(lead + tail) * 4) // 3 + 3


def test_what_is_kept_is_bounded_and_an_unsearched_secret_is_not_echoed():
    nested = []
    for _ in range(60):
        nested = [nested]
    huge = {"k" * 10**5: "\ud800" * 10**6, "n": nested, "rows": [{"pin": "7391"}] * 10**5}
    redactor = Redactor(NONE, huge)
    redactor.search()
    assert len(jsontext.encode(redactor.arguments)) < 5000
    assert redactor.body("bad 7391", 1500) == WITHHELD
    assert "7391" not in redactor.message("The provider answered 400: bad 7391")


def test_a_finding_is_drift_once_in_ten_minutes():
    drift, warnings = DriftFilter(), [CallWarning("other")]
    warnings += [CallWarning(f"/a/{n}/b is new", WarningKind.DRIFT) for n in (1, 2)]
    assert drift.unreported("w", warnings, 0) == ["/a/*/b is new"]
    assert drift.unreported("w", warnings, 599) == []
    assert (
        drift.unreported("v", warnings, 599)
        == drift.unreported("w", warnings, 600)
        == ["/a/*/b is new"]
    )


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ('{"a":1,"cvv":737,"b":2}', '{"a":1,"cvv":"***","b":2}'),
        ('{"password": "a\\"b", "b": 2}', '{"password": "***", "b": 2}'),
        ('{"secret":{"a":"b"}}', '{"secret":"***"'),
        ("a=1&api_key=k 2&b=2", "a=1&api_key=***&b=2"),
        ("<a><pin>7391</pin></a>", "<a><pin>***</pin></a>"),
        ("The token: expired", "The token: expired"),
    ],
)
def test_a_message_that_quotes_a_body_is_masked_as_the_body_is(said, shown):
    assert Redactor(NONE, {}).message(f"No: {said}") == f"No: {shown}"
