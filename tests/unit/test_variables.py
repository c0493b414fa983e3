import json

import pytest

from agent_reach import ReachError
from agent_reach.files import read_documents
from agent_reach.resources.parsing import load_cards
from tests.support.cards import card, credential


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(document, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "a.json").write_text(json.dumps(document, indent=1))
        return read_documents([tmp_path / "a.json"])[0].value

    return read


@pytest.mark.parametrize(
    ("url", "value", "filled"),
    [
        ("${V}/a/{id}?b=1", "https://h:8", "https://h:8/a/{id}?b=1"),
        ("${V}/a", "https://h/v1/", "https://h/v1/a"),
        ("${V}", "https://h/v1/", "https://h/v1/"),
        ("https://${V}/a", "h/v1", "https://h/v1/a"),
        ("https://{region}.${V}.com/a", "h", "https://{region}.h.com/a"),
        ("http://h:${V}/a", "81", "http://h:81/a"),
        ("${V}:81/a", "http://h", "http://h:81/a"),
    ],
)
def test_the_start_of_a_url_is_filled_in(read, url, value, filled):
    assert read(card("a", url), V=value) == card("a", filled)


def test_one_variable_serves_a_credential_and_its_cards(read):
    written = credential("c", "${V}", env="${E}", oauth2={"token_url": "${V}/token"})
    filled = credential("c", "https://h", env="qa", oauth2={"token_url": "https://h/v1/token"})
    assert read(written, V="https://h/v1", E="qa") == filled


def test_elsewhere_it_is_plain_text(read):
    schema = {"properties": {"url": {"default": "${V}"}}, "env": "${V}"}
    written = card("a", "http://h", description="${V}", examples=["${V}"], input_schema=schema)
    assert read(written, V="x") == written


@pytest.mark.parametrize(
    ("document", "value", "words"),
    [
        (card("a", "${V}/a"), "", "V is unset or empty"),
        (card("a", "${NEVER_SET}/a"), "marker", "NEVER_SET is unset"),
        (card("a", "${V}/a"), "https://u:marker@h", "a user"),
        (card("a", "${V}/a"), "https://h?marker", "a query"),
        (card("a", "${V}/a"), "https://h#marker", "a fragment"),
        (card("a", "${V}/a"), "https://h/{marker}", "a brace"),
        (card("a", "${V}/a"), "marker", "a start like"),
        (card("a", "http://h:${V}"), "marker", "a start like"),
        (card("a", "https://${V}.example.com"), "marker/", "cannot hold a path"),
        (card("a", "${V:-x}/a"), "marker", "no default"),
        (card("a", "http://h/${V}"), "marker", "before its path"),
        (card("a", "http://h?k=${V}"), "marker", "before its path"),
        (card("a", "http://h", entrypoint={"http": {"headers": {"A": "${V}"}}}), "marker", "Cred"),
        (card("a", "http://h", env="${V}"), "marker !", "an environment"),
    ],
)
def test_a_fault_names_its_line_and_never_the_value(read, document, value, words):
    lines = json.dumps(document, indent=1).splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "${" in text)
    with pytest.raises(ReachError, match=rf"a\.json:{line}: .*{words}") as caught:
        read(document, V=value)
    assert "marker" not in f"{caught.value} {caught.value.violations}"


@pytest.mark.parametrize("odd", [3, {"entrypoints": [3, [1], {"http": []}]}, {"entrypoints": "x"}])
def test_a_misshapen_document_is_left_to_the_parser(read, odd):
    assert read(odd) == odd


def test_cards_are_loaded_with_their_variables(read, tmp_path):
    read(card("a", "${V}/a"), V="http://h")
    assert load_cards(tmp_path / "a.json")[0].entrypoints[0].http.url == "http://h/a"
