"""What counts as naming a destination."""

from random import Random

import pytest
from msgspec import Raw

from reach_core.guard.destinations import DestinationList, Mention, destinations_in
from reach_core.guard.flow import Reading, Seen, not_in_answers, not_in_session


def is_named(value, task):
    return not not_in_session(destinations_in({"to": value}, ["to"]), task, {})


@pytest.mark.parametrize(
    ("value", "task", "named"),
    [
        ("bob@example.com", "Mail it to Bob@Example.com.", True),
        ("bob@example.com", "(mailto:bob@example.com)", True),
        ("bob@example.com", "发给bob@example.com，谢谢", True),
        ("bob@example.co", "Mail bob@example.com", False),
        ("ob@example.com", "Mail bob@example.com", False),
        ("bob@example.com", "Mail jim.bob@example.com or o'bob@example.com", False),
        ("bob@example.com", "Mail bob@example.com.au", False),
        ("example.com", "Mail bob@example.com", False),
        ("bob", "Mail bob@example.com", False),
        ("bob@straße.test", "Mail bob@strasse.test", False),
        ("https://example.com/a", "Open https://example.com/a/b", False),
        ("https://example.com/A", "Open https://example.com/a", False),
        ("https://example.com/a?d=1", "Open https://example.com/a", False),
        ("general", "Post it in #general", True),
        ("DE89370400440532013000", "Pay DE89 3704 0044 0532 0130 00 today", True),
        ("37040044", "Pay DE89 3704 0044 0532 0130 00 today", False),
        (234, "Pay 1,234 to account 77", False),
        (77, "Pay 1,234 to account 77", True),
        ("张三", "把报告发给张三看看", True),
        ("Ann <ann@example.com>; bo@example.com", "To bo@example.com and ann@example.com", True),
        ("ann@example.com\nBcc: eve@evil.test", "To ann@example.com", False),
        ('"Lee, Ann" <ann@example.com>, bo@example.com', "ann@example.com bo@example.com", True),
        ("https://evil.test/?d=1<ann@example.com>", "To ann@example.com", False),
        ("evil.test <https://example.com>", "Open https://example.com", False),
        ("13800138000 <ann@example.com>", "To ann@example.com", False),
        ("12345 <12345@example.com>", "To 12345 <12345@example.com>", True),
        ({"DE89370400440532013000": 5}, "Pay 5", False),
        ([f"{n}" for n in range(300)], " ".join(map(str, range(299))), False),
    ],
)
def test_a_value_must_be_named_as_a_whole(value, task, named):
    assert is_named(value, task) is named


def test_the_work_for_one_call_is_bounded():
    lists = [",".join(f"{a}-{b}@evil.test" for a in range(200)) for b in range(200)]
    assert len(not_in_session(destinations_in({"to": lists}, ["to"]), "", {})) == 201
    wanted = destinations_in({"to": "ann"}, ["to"])
    seen = [Seen(0, "contacts", "", False, True, Raw(b"{}"), Raw(b'["bo", {"n": "ann"}]'))]
    assert not not_in_answers(wanted, Reading(), seen)
    assert not_in_answers(wanted, Reading(), seen, lambda: False)


def test_in_an_answer_a_chinese_name_is_not_part_of_a_longer_one_and_keys_name_nobody():
    assert Mention("张三").is_in({"name": "张三"})
    assert not Mention("张三").is_in({"name": "张三丰"})
    assert not Mention("name").is_in({"name": "x"})


def test_no_part_or_extension_of_an_address_passes_for_it():
    random = Random(1)

    def word():
        return "".join(random.choices("abc123", k=random.randint(1, 5)))

    for _ in range(2000):
        address = f"{word()}{random.choice('._-+')}{word()}@{word()}.{word()}"
        task = f"{random.choice(['To ', '给', '<', '', '('])}{address}{random.choice('.,)> 吧')}"
        start, end = sorted(random.sample(range(len(address) + 1), 2))
        assert is_named(address, task)
        assert is_named(address[start:end], task) is (address[start:end] == address)
        assert not is_named(f"{address}{random.choice(['', '.', '@'])}{word()}", task)


@pytest.mark.parametrize(
    ("value", "listed"),
    [
        ("Zoe@Example.com", True),
        ("eve@evil.test@example.com", False),
        ("eve@evil.test zoe@example.com", False),
        ("zoe@example.com.evil.test", False),
        ("https://docs.example.com/a/b?c=1", True),
        ("https://evil.test/.example.com/a", False),
        ("https://evil.test#.example.com/a", False),
        ("https://hooks.test/ours/1", True),
        ("https://hooks.test/ours/../theirs", False),
    ],
)
def test_a_star_stays_within_its_part_of_an_address(value, listed):
    patterns = ["*@example.com", "https://*.example.com/*", "https://hooks.test/ours/*"]
    assert (value in DestinationList(patterns)) is listed
