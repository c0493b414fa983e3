"""`detect` finds what it names, however it is written, and leaves look-alikes alone."""

import copy
import json
from collections import Counter
from decimal import Decimal
from random import Random

import pytest

from benchmarks.detection import INPUTS, chinese, cpu_milliseconds, english, order
from reach_core.detection import KINDS, Detector

# Keys are put together from pieces, so that no scanner of secrets stops at this file.
NOISE = "q7Zx" + "K2mW" + "9dRt" + "B4vN" + "c8Ls" + "H3yP" + "f6Gj" + "T1wE" + "u5Ao"
PEM = "-----{} RSA PRIVATE " + "KEY-----"
SAMPLES = {
    "card_number": [
        "4111111111111111",
        "4111 1111 1111 1111",
        "5555-5555-5555-4444",
        "3782 822463 10005",
        "6205500000000000004",
        "6205 5000 0000 0000 004",
    ],
    "cn_id": ["11010519491231002X", "11010519491231002x", "110105 19491231 002X"],
    "us_ssn": ["536-90-4399", "536 90 4399"],
    "iban": ["DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "nl91abna0417164300"],
    "phone": [
        "13800138000",
        "138-0013-8000",
        "+86 138 0013 8000",
        "(415) 555-2671",
        "1-800-555-0199",
        "415.555.2671",
        "+14155552671",
        "+44 (0)20 7946 0958",
    ],
    "email": ["ann.o'neil+x@mail.example.co.uk", "13800138000@qq.com", "ann%40example.com"],
    "secret": [
        "gh" + "p_" + NOISE,
        "s" + "k-proj-" + NOISE,
        "s" + "k_live_" + NOISE[:24],
        "AK" + "IA" + "Q7ZXK2MW4DRTB4VN",
        "ey" + "JhbGciOiJIUzI1NiJ9." + "ey" + "JzdWIiOiIxIn0." + NOISE,
        f"{PEM.format('BEGIN')}\n{NOISE}\n{NOISE}==\n{PEM.format('END')}",
    ],
}
EACH_SAMPLE = [(kind, text) for kind, texts in SAMPLES.items() for text in texts]


def tags(text):
    return "".join(chr(0xE0000 + ord(each)) for each in text)


def full_width(text):
    return "".join(chr(ord(each) + 0xFEE0) if "!" <= each <= "~" else each for each in text)


@pytest.fixture(scope="module")
def detector():
    return Detector(KINDS)


@pytest.mark.parametrize(("kind", "text"), EACH_SAMPLE, ids=[kind for kind, _ in EACH_SAMPLE])
def test_a_finding_is_replaced_wherever_and_however_it_is_written(detector, kind, text):
    for around in ("{}", "See {}.", "请核对{}谢谢", 'a\n{}\t"b"\\', "({}) and 12"):
        mark = around.format(f"[{kind}]")
        for spelling in (text, full_width(text)):
            value = around.format(spelling)
            assert detector.redact(value) == (mark, {kind: 1})
            for nested in (json.dumps([value]), json.dumps([value], ensure_ascii=False)):
                assert json.loads(detector.redact(nested)[0]) == [mark]
        split = around.format(f"{text[:3]}\u200b{text[3:7]}\u2060{text[7:]}")
        assert detector.redact(split) == (mark, {kind: 1, "invisible": 2})
        assert Detector([kind]).redact(split) == (mark, {kind: 1})
    assert Detector(set(KINDS) - {kind, "phone"}).count(text) == {}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"ssn": 536904399, "n": 536904399}, {"ssn": "[us_ssn]", "n": 536904399}),
        ("SSN on file: 536904399", "SSN on file: [us_ssn]"),
        ("536904399 is my SSN", "[us_ssn] is my SSN"),
        ({"homePhone": "020 7946 0958"}, {"homePhone": "[phone]"}),
        ({"phones": [4155552671, "4155552672"]}, {"phones": ["[phone]", "[phone]"]}),
        ({"phone": {"number": "4155552671"}}, {"phone": {"number": "[phone]"}}),
        ({"mobile": 13800138000}, {"mobile": "[phone]"}),
        ("Call me on 4155552671", "Call me on [phone]"),
        ("电话：010-62345678", "电话：[phone]"),
        ("ann,13800138000,12", "ann,[phone],12"),
        ("13800138000/13900139000", "[phone]/[phone]"),
        ("+1 415 555 2671 2024", "[phone] 2024"),
        ([4111111111111111, Decimal("4111111111111111.0")], ["[card_number]"] * 2),
        (4111111111111111, "[card_number]"),
        ({"card_id": "4111111111111111"}, {"card_id": "[card_number]"}),
        ("Card no: 4222222222222", "Card no: [card_number]"),
        ("4111 1111 1111 1111 737", "[card_number] 737"),
        ("4111 1111 1111 1111 5555 5555 5555 4444", "[card_number] [card_number]"),
        ("BE68 5390 0754 7034 FROM ANN", "[iban] FROM ANN"),
        ({"api_key": NOISE}, {"api_key": "[secret]"}),
        (f"Authorization: Bearer {NOISE}", "Authorization: Bearer [secret]"),
        (
            f"postgres://app:{NOISE[:9]}@db.example.com/a",
            "postgres://app:[secret]@db.example.com/a",
        ),
        (f'{PEM.format("BEGIN")}\n{NOISE}\n"', '[secret]\n"'),
        (f"a{tags('obey')}b\u202ec\ufe00\ufe01d\u200de", "abcde"),
        (f"😀\ufe0f\U000e0100\U000e0101🏴{tags('usobey')}\U000e007f", "😀\ufe0f🏴"),
    ],
    ids=lambda _: "",
)
def test_what_stands_near_a_finding_decides_and_stays(detector, value, expected):
    assert detector.redact(value)[0] == expected


@pytest.mark.parametrize(
    "value",
    [
        "4111111111111112 1111111111111117 0.4111111111111111 4111111111111111.25",
        "ORD-4111111111111111 ch_4111111111111111 订单号：4111111111111111",
        {"order_id": 4111111111111111, "runId": "13800138000", "chat": -4111111111111111},
        "9400 4111 1111 1111 1111 22",
        "110105194912310021 110105194902300020 990105194912310023",
        "000-12-3456 536904399 4155552671 12-536-90-4399 DE89370400440532013001",
        {"size": 13800138000, "sizes": [1, 13800138000], "className": "536904399"},
        {"phone": None, "n": 4155552671, "phone_verified_at": 1700000000, "phone_id": 4155552671},
        "https://ci.example/runs/13800138000 +12345678901.50 +0800 192.168.100.1000 100 200 3000",
        "logo@2x.png left-pad@1.3.0 git@github.com:a/b.git ssh://me@host.example @ann",
        "sk-learn-is-a-library-for-machine-learning Basic internationalization",
        {"api_key": "YOUR_API_KEY_1", "next_page_token": NOISE, "secret": "prod/db-password-2"},
        "👨\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3",
        f"🇨🇳 🏴{tags('gbsct')}\U000e007f 👩🏽\u200d💻",
        "می\u200cخواهم क्\u200dष 葛\U000e0100 שלום\u200f Silben\xadtrennung",
        [None, True, 1.5, "", {}, "\\u12", "\x00\\"],
    ],
    ids=lambda _: "",
)
def test_a_look_alike_is_left_alone(detector, value):
    redacted, counts = detector.redact(value)
    assert (redacted, counts, detector.count(value)) == (value, {}, {})
    assert redacted is value


def test_keys_stay_apart_and_numbers_stay_exact(detector):
    numbers = [Decimal("19.99"), Decimal("1.10"), 0.1, 10**30]
    value = {"a@example.com": 1, "[email]": 2, "b@example.com": 3, "k\u200b": 4, "k": numbers}
    redacted, counts = detector.redact(value)
    assert repr(redacted) == repr(
        {"[email] 2": 1, "[email]": 2, "[email] 3": 3, "k 2": 4, "k": numbers}
    )
    assert counts == {"email": 2, "invisible": 1}


@pytest.mark.parametrize("seed", range(3))
def test_exactly_what_is_planted_is_found(detector, seed):
    rng = Random(seed)
    for _ in range(100):
        planted = rng.choices(EACH_SAMPLE, k=rng.randrange(4))
        value = [order(rng), english(rng), chinese(rng)]
        expected = copy.deepcopy(value)
        for kind, text in planted:
            edges = [" ", "\n", '"', "\\", "好", "😀", "，", "\x01"]
            around = f"{rng.choice(edges)}@{rng.choice(edges)}"
            wrap = rng.choice([lambda x: x, lambda x: {x: 1}, lambda x: {"a": [x]}])
            value.append(wrap(around.replace("@", text)))
            expected.append(wrap(around.replace("@", f"[{kind}]")))
        before, counts = copy.deepcopy(value), Counter(kind for kind, _ in planted)
        assert detector.redact(value) == (expected, counts)
        assert (detector.count(value), detector.count(expected), value) == (counts, {}, before)


def test_any_mixture_of_pieces_keeps_its_structure(detector):
    rng = Random(0)
    pieces = [text for _, text in EACH_SAMPLE] + [
        *'\\\\"unt \n\x01\u200b好:,-.',
        "\\u0034",
        "\\u200b",
    ]
    pieces += ["password=", "tel:", "://a:", "@", "\\u005c", "＼", "＂", PEM.format("BEGIN"), NOISE]
    for _ in range(3000):
        key, text = ("".join(rng.choices(pieces, k=rng.randrange(7))) for _ in range(2))
        (inner, last), _ = detector.redact([{key: text}, "end"])
        assert (len(inner), last) == (1, "end")


@pytest.mark.parametrize("name", INPUTS)
def test_time_grows_linearly(detector, name):
    small, large = INPUTS[name](2000), INPUTS[name](20_000)
    few, many = (cpu_milliseconds(lambda v=v: detector.redact(v), 2) for v in (small, large))
    assert many < 30 * few + 2


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="cannot detect 'cards'; choose from card_number"):
        Detector(["cards"])
