"""Holding a result to its card's size, without cutting a file or losing an answer. Free of I/O."""

from typing import Any, Protocol

from agent_reach import jsontext
from agent_reach.call_warnings import CallWarning, WarningKind
from agent_reach.content import (
    Part,
    in_place_of,
    is_read_from,
    long_text_part,
    text_of,
    whole_part,
    without_binary,
)
from executor_svc.answers.cutting import cut, size_of
from executor_svc.answers.previews import Page, counts, page, shape_of

_DATA_CUT, _TEXT_CUT = "the data is incomplete: it had", "text is left out: it had"


class SizeLimit(Protocol):
    @property
    def max_bytes(self) -> int: ...

    @property
    def stated_limit(self) -> int | None: ...


def is_about_size(warning: str) -> bool:
    """Whether `within_size` gave it, and not a provider that has further pages."""
    return warning.removeprefix(f"{WarningKind.CUT}: ").startswith((_DATA_CUT, _TEXT_CUT))


def within_size(
    rules: SizeLimit, data: Any, content: list[Part], warnings: list[CallWarning]
) -> tuple[Any, list[Part]]:
    """Adds to `warnings` what was cut. `content` keeps the whole, for a handle to stand for."""
    limit, size = rules.max_bytes, size_of(data)
    if not content and size <= limit:
        return data, content
    if size > limit:
        size = size_of(data := without_binary(data, content))
    texts = [(at, text) for at, part in enumerate(content) if (text := text_of(part)) is not None]
    text_size = sum(len(text.encode()) for _, text in texts)
    if max(size, text_size) <= limit:
        return data, content

    is_one_text = size > limit and len(texts) == 1 and is_read_from(data, texts[0][1])
    wholes = []
    if is_one_text:
        whole = whole_part(texts[0][1], is_json=data != texts[0][1].removeprefix("\ufeff"))
        wholes.append(in_place_of(whole, content, texts[0][0]))
    elif size > limit:
        wholes.append(whole_part(jsontext.encode(data).decode(), is_json=True))
    if is_one_text or text_size > limit:
        if not is_one_text:
            wholes += [in_place_of(long_text_part(text), content, at) for at, text in texts]
        content = [part for part in content if text_of(part) is None]
    said = f"{_TEXT_CUT} {text_size:,} bytes, over the limit of {limit:,}."
    if size > limit:
        shown = _start_of(data, limit)
        said = f"{_DATA_CUT} {size:,} bytes, over the limit of {limit:,}. {counts(data, shown)}"
        said += "" if isinstance(data, str) else f" The shape of the whole is {shape_of(data)}."
        data = shown.data
    kept = "" if rules.stated_limit else " A program finds the whole in `content`."
    warnings.append(CallWarning(said + kept, WarningKind.CUT))
    return data, content + wholes


def _start_of(data: Any, limit: int) -> Page:
    if not isinstance(data, str):
        return page(data, 0, limit)
    text = cut(data, limit)
    return Page(text, max(len(text) - 1, 0))  # less its ellipsis
