"""The CPU time of `detect`, and what it finds in the examples of real API descriptions."""

import base64
import json
import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import yaml

from agent_reach import jsontext
from benchmarks.report import Column, Report
from benchmarks.rig import Rig
from reach_core.detection import KINDS, Detector
from reach_core.detection.scanner import scanner_for

_KILOBYTES = (1, 10, 100, 1000)
_REPEATS = 7
_EXAMPLES = ("example", "examples", "x-examples")


def _digits(rng: Random, length: int) -> str:
    return "".join(rng.choices("0123456789", k=length))


def _date(rng: Random) -> str:
    return f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"


def order(rng: Random) -> dict[str, Any]:
    return {
        "id": int("1" + _digits(rng, 18)),
        "uuid": str(uuid.UUID(int=rng.getrandbits(128))),
        "number": _date(rng).replace("-", "") + _digits(rng, 8),
        "customer": rng.randrange(10**8, 10**10),
        "created": rng.randrange(17 * 10**11, 18 * 10**11),
        "updated": f"{_date(rng)}T08:15:{rng.randrange(60):02}.{_digits(rng, 6)}+08:00",
        "url": f"https://shop.example/v2/orders/{_digits(rng, 9)}?page=2",
        "commit": rng.randbytes(20).hex(),
        "total": rng.randrange(10**6) / 100,
        "place": [rng.uniform(-90, 90), rng.uniform(-180, 180)],
        "client": f"{rng.randrange(20)}.{rng.randrange(20)}.{rng.randrange(5000)}",
        "cursor": base64.b64encode(rng.randbytes(24)).decode(),
        "note": rng.choice(["Leave it at the door.\nThanks!", "请放在前台，谢谢。", "Gift ❤️", ""]),
    }


def english(rng: Random) -> str:
    return (
        f"On {_date(rng)} the customer asked us to call about order {_digits(rng, 12)}, which "
        f"cost ${rng.randrange(900)}.50 and hasn’t arrived. See https://help.example/t/"
        f'{_digits(rng, 9)} for the "full" history.\nThe mobile app (version 4.{rng.randrange(30)}'
        f".1) logged request {uuid.UUID(int=rng.getrandbits(128))} at 14:05 — nothing since. "
    )


def chinese(rng: Random) -> str:
    return (
        f"客户于{_date(rng)}来电话询问订单2026{_digits(rng, 14)}的进度，金额为{rng.randrange(900)}"
        f".50元（含运费）。物流单号SF{_digits(rng, 13)}，详情见https://help.example/t/"
        f"{_digits(rng, 9)}。\n手机客户端版本４．２，预计３个工作日内送达，请耐心等待。"
    )


def _contact(rng: Random) -> dict[str, Any]:
    return order(rng) | {"email": f"u{_digits(rng, 5)}@example.com", "to": f"138{_digits(rng, 8)}"}


def _records(make: Callable[[Random], Any], size: int) -> list[Any]:
    rng, records = Random(1), []
    while size > 0:
        records.append(make(rng))
        size -= len(jsontext.encode(records[-1])) + 1
    return records


def _prose(make: Callable[[Random], str], size: int) -> str:
    return "".join(_records(make, size))


def _repeated(piece: str, size: int) -> str:
    return piece * (size // len(piece.encode()))


INPUTS: dict[str, Callable[[int], Any]] = {
    "JSON records": partial(_records, order),
    "JSON in a string": lambda size: json.dumps(_records(order, size * 85 // 100)),
    "English prose": partial(_prose, english),
    "Chinese prose": partial(_prose, chinese),
    "Base64": lambda size: base64.b64encode(Random(1).randbytes(size * 3 // 4)).decode(),
    "records, 2 findings in each": partial(_records, _contact),
    "hostile: digits": partial(_repeated, "4"),
    "hostile: @": partial(_repeated, "@"),
    "hostile: near cards": partial(_repeated, "4111 "),
    "hostile: near phones": partial(_repeated, "+99 1 2 3 4 5 6 7 8 9 "),
    "hostile: near addresses": partial(_repeated, "a@b.1"),
    "hostile: near keys": partial(_repeated, "sk-eyJ-"),
    "hostile: zero-width": partial(_repeated, "1\u200b"),
}


def cpu_milliseconds(act: Callable[[], object], repeats: int = _REPEATS) -> float:
    times = []
    for _ in range(repeats):
        started = time.thread_time()
        act()
        times.append(time.thread_time() - started)
    return min(times) * 1000


def run(_: Rig) -> Report:
    detector = Detector(KINDS)
    rows = []
    for name, make in INPUTS.items():
        values = {size: make(size * 1000) for size in _KILOBYTES}
        row: dict[str, Any] = {"input": name, "found": sum(detector.count(values[100]).values())}
        for size, value in values.items():
            row[f"ms_{size}"] = cpu_milliseconds(partial(detector.count, value))
        rows.append(row | {"redact": cpu_milliseconds(partial(detector.redact, values[100]))})
    columns = [
        Column("input", "Input"),
        *(Column(f"ms_{size}", f"{size} kB", "{:.2f}") for size in _KILOBYTES),
        Column("redact", "Redact 100 kB", "{:.2f}"),
        Column("found", "Found in 100 kB"),
    ]
    method = f"ms of CPU to count all {len(KINDS)} kinds, encoding included; best of {_REPEATS}"
    if corpus := os.environ.get("REACH_CORPUS"):
        return Report(method, columns, rows, [], _in_corpus(Path(corpus, "openapi")))
    return Report(method, columns, rows, ["Set REACH_CORPUS to search real API descriptions."])


def _example_answers(node: Any) -> Iterator[Any]:
    """Shared examples count whether a request or a response refers to them."""
    if isinstance(node, dict):
        for key, inner in node.items():
            if key in _EXAMPLES:
                yield inner
            elif key not in ("requestBody", "requestBodies", "parameters"):
                for each in _example_answers(inner):
                    # A property's example is read under its name, as it would be in an answer.
                    is_own = isinstance(inner, dict) and inner.get("example") is each
                    yield {str(key): each} if is_own else each
    elif isinstance(node, list):
        for inner in node:
            yield from _example_answers(inner)


def _in_corpus(folder: Path) -> Report:
    scanner, searched = scanner_for(frozenset(KINDS)), 0
    found: Counter[tuple[str, str, str, str]] = Counter()
    for path in sorted([*folder.glob("*.json"), *folder.glob("*.yaml")]):
        load = json.loads if path.suffix == ".json" else partial(yaml.load, Loader=yaml.CSafeLoader)
        for example in _example_answers(load(path.read_bytes())):
            encoded = jsontext.encode(example)
            searched += len(encoded)
            text = encoded.decode()
            for start, end, kind in scanner.find(encoded):
                before = text[max(start - 22, 0) : start].rpartition(",")[2]
                found[kind, path.stem, before, ascii(text[start:end])[1:-1][:36]] += 1
    keys = ("kind", "file", "after", "text")
    rows = [dict(zip(keys, each, strict=True)) | {"times": n} for each, n in sorted(found.items())]
    kinds = Counter(kind for kind, *_ in found.elements())
    totals = ", ".join(f"{n} {kind}" for kind, n in kinds.most_common()) or "nothing"
    columns = [Column(key, key.capitalize()) for key in (*keys, "times")]
    return Report(f"{totals} in {searched // 1000} kB of examples", columns, rows, [])
