import pytest

from agent_reach.resources import parse_card
from router_svc.embedding import VectorStore
from router_svc.quality.lint import lint_cards
from tests.support.cards import card, schema

STOCK = "Units of one SKU that can be sold now."


def lint(*cards):
    return lint_cards([parse_card(each) for each in cards], [], VectorStore(None))


def described(name, description=STOCK, **fields):
    return card(name, "http://127.0.0.1/", description=description, **fields)


@pytest.mark.parametrize(
    ("description", "rules"),
    [
        (STOCK, []),
        ("查询某个商品的可售库存", []),
        ("A useful tool that handles various data.", ["vague-description"]),
        ("用于处理各种相关数据的工具", ["vague-description"]),
        (STOCK * 14, ["long-description"]),
        ("查询某个商品的可售库存。" * 16, ["long-description"]),
    ],
)
def test_descriptions_are_judged_in_both_languages(description, rules):
    assert [each.rule for each in lint(described("stock", description))] == rules


def test_loose_parameters_are_named_at_any_depth():
    told = {"description": "Told."}
    inputs = schema(
        fine={"type": "string", **told},
        choice={"enum": ["a"]},
        bare="string",
        anything=told,
        bag={"type": ["object", "null"], **told},
        rows={"type": "array", "items": schema(tags={"type": "array", **told}), **told},
    )
    found = lint(described("stock", input_schema=inputs))
    assert [(each.rule, each.path.removeprefix("/input_schema/properties/")) for each in found] == [
        ("undescribed-parameter", "bare"),
        ("unconstrained-parameter", "anything"),
        ("unconstrained-parameter", "bag"),
        ("unconstrained-parameter", "rows/items/properties/tags"),
    ]


@pytest.mark.parametrize(
    ("other", "flagged"),
    [
        (described("inventory.fetch"), True),
        (described("inventory.fetch", alternatives=["stock.get"]), False),
        (described("inventory.fetch", env="test"), False),
        (described("inventory.fetch", effect="write"), False),
        (described("stock.delete"), False),
        (described("stock.get", version="2.0.0"), False),
        (described("weather.get", "The temperature in a city."), False),
    ],
)
def test_only_undeclared_rivals_are_duplicates(other, flagged):
    for pair in ([described("stock.get"), other], [other, described("stock.get")]):
        assert [each.rule for each in lint(*pair)] == ["near-duplicate"] * flagged


def test_one_template_for_two_subjects_is_no_duplicate():
    text = "Send a short {} notice about a late delivery to one customer, in their own language."
    assert lint(*(described(f"{way}.send", text.format(way)) for way in ("email", "sms"))) == []


def test_many_copies_give_one_finding_each_and_not_one_for_each_pair():
    found = lint(*(described(f"stock.n{number}") for number in range(600)))
    assert [each.card for each in found] == list(range(1, 600))
