"""What a caller gets of a result: the fields that it chose, within its limit. Free of I/O.

Each function leaves its argument as it is, since the cache and the ledger share it. A result that
comes back with `more` needs its whole to be kept under that handle.
"""

import sys
from typing import NamedTuple

from msgspec.structs import replace

from agent_reach import handles
from agent_reach.call_warnings import LEFT_OUT, CallWarning, WarningKind
from agent_reach.content import (
    Part,
    base64_of,
    files_in,
    is_too_long,
    is_whole,
    summary,
    text_of,
    without_files,
)
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.resources.capability import DEFAULT_RESULT_BYTES
from agent_reach.results import More, Result
from agent_reach.tools.replies import model_size
from executor_svc.answers.cutting import cut, size_of
from executor_svc.answers.limits import within_size
from executor_svc.answers.previews import Page, counts, page, shape_of
from executor_svc.results.wholes import is_file_data, repeats_data, uncut, value_of
from reach_core.expressions import EvaluationError, selection

# For what a door adds: the source, and its own way to follow a call or to read on.
MODEL_MARGIN = 600
# A preview is there to choose a `select` by, so it takes only this share of a model's limit.
_PREVIEW_SHARE = 4
_LEAST_ROOM, _PER_FILE, _FOR_A_NOTE = 64, 160, 450


class Limits(NamedTuple):
    # The card's own `max_bytes`, if it has one.
    stated_limit: int | None = None
    # Set if a model reads the result.
    model_bytes: int | None = None

    @property
    def max_bytes(self) -> int:
        return self.stated_limit or DEFAULT_RESULT_BYTES


class Shown(NamedTuple):
    result: Result
    # What its handle is to stand for.
    whole: Result


def is_ready(result: Result, model_bytes: int | None) -> bool:
    """Whether it can go as it is, when there is no `select`. Nearly every call stops here."""
    content = result.content
    if content and (any(map(is_too_long, content)) or _stands_for_file(result)):
        return False
    if model_bytes is None:
        return True
    if content and (files_in(content) or weight_of(content) > model_bytes):
        return False
    # The result as JSON has all that a model reads, except for the advice.
    return size_of(result) + 2 * MODEL_MARGIN <= model_bytes


def weight_of(content: list[Part]) -> int:
    """Roughly its size, at no cost."""
    return sum(len(text_of(part) or base64_of(part) or "") for part in content)


def show(result: Result, select: str, limits: Limits, handle: str, *, must_find: bool) -> Shown:
    """A call's own result."""
    error = result.error
    if select and (result.ok or (error and error.reason == Reason.POSSIBLE_DUPLICATE)):
        whole = uncut(result)
        try:
            result = _selected(whole, select, must_find=must_find)
        except EvaluationError as cause:
            return Shown(_unselected(whole, cause, limits, handle), result)
    if limits.model_bytes:
        whole = result if _stands_for_file(result) and files_in(result.content) else uncut(result)
        return Shown(_for_model(whole, limits, handle), result)
    if not any(map(is_too_long, result.content)):
        notes: list[CallWarning] = []
        data, content = within_size(limits, result.data, result.content, notes)
        warnings = [*result.warnings, *map(str, notes)]
        result = replace(result, data=data, content=content, warnings=warnings)
    return Shown(_for_program(result, limits, handle), result)


def read_on(kept: Result, select: str, offset: int, limits: Limits, handle: str) -> Result:
    """A page of a result that has a handle. Raises INVALID_REQUEST."""
    whole = uncut(kept)
    if select:
        try:
            whole = replace(_selected(whole, select, must_find=True), content=[])
        except EvaluationError as cause:
            return _unselected(whole, cause, limits, handle)
    value, other_text = value_of(whole)
    if offset and not isinstance(value, list | str):
        raise ReachError(
            Reason.INVALID_REQUEST,
            "Only a list or a text takes an offset, so select one first. "
            f"The shape of this is {shape_of(value)}.",
        )
    if limits.model_bytes:
        value = without_files(value, whole.content)
    whole = replace(whole, data=value, content=[] if offset else files_in(whole.content))
    cursor = More(handle, 0, offset, select)
    if limits.model_bytes:
        return _within(whole, other_text, cursor, limits.model_bytes, limits.model_bytes)
    # A program gets every item whole, however large, so that its pages add up to the list.
    shown = page(value, offset, limits.max_bytes, sys.maxsize)
    if shown.is_partial:
        return _paged(whole, shown, _noted(other_text, cursor), cursor, size_of(value))
    return replace(whole, data=shown.data, warnings=_noted(other_text, cursor))


def with_handle(result: Result, handle: str) -> Result:
    size = _file_size(result) or size_of(result.data) + weight_of(result.content)
    return replace(result, more=More(handle, size))


def _selected(whole: Result, select: str, *, must_find: bool) -> Result:
    data = selection(select).of(whole.data, must_find=must_find)
    content = files_in(whole.content) if repeats_data(whole) else whole.content
    # A server's `_meta` and its structure are those of its own answer.
    return replace(whole, data=data, content=content, mcp={"structured": bool(content)})


def _unselected(whole: Result, cause: EvaluationError, limits: Limits, handle: str) -> Result:
    data = without_files(whole.data, whole.content)
    said = (
        f"`select` gave no data: {shorten(str(cause), 300)}. The answer's shape is "
        f"{shape_of(data)}. Select again from its handle, which calls nothing."
    )
    bare = replace(whole, data=None, content=[], more=More(handle, size_of(data)))
    bare = _brief(bare, limits.model_bytes) if limits.model_bytes else bare
    return replace(bare, warnings=[*bare.warnings, f"{LEFT_OUT} {said}"])


def _for_program(result: Result, limits: Limits, handle: str) -> Result:
    """The size limit has been applied, and has moved what it left out into `content`."""
    if not (moved := [*filter(is_too_long, result.content)]):
        return with_handle(result, handle) if _stands_for_file(result) else result
    data, offset = result.data, None
    if is_whole(moved[0]) and isinstance(data, list | str):
        offset = max(len(data) - isinstance(data, str), 0)  # less a text's ellipsis
    wholes = moved[:1] if is_whole(moved[0]) else moved
    more = More(handle, sum(len((text_of(part) or "").encode()) for part in wholes), offset)
    content = [part for part in result.content if not (limits.stated_limit and is_too_long(part))]
    return replace(result, content=content, more=more)


def _for_model(whole: Result, limits: Limits, handle: str) -> Result:
    assert limits.model_bytes is not None
    most, room = limits.model_bytes, limits.stated_limit or limits.model_bytes
    as_it_is = with_handle(whole, handle) if files_in(whole.content) else whole
    texts = [part for part in whole.content if text_of(part) is not None]
    size = max(size_of(without_files(whole.data, whole.content)), weight_of(texts))
    if size <= room and model_size(as_it_is) + MODEL_MARGIN <= most:
        return as_it_is
    value, other_text = value_of(whole)
    value = without_files(value, whole.content)
    whole = replace(_brief(whole, most), data=value, content=files_in(whole.content))
    preview = most // _PREVIEW_SHARE if size_of(value) > min(room, most) else sys.maxsize
    shown = _within(whole, other_text, More(handle, 0), most - _FOR_A_NOTE, room, preview)
    if shown.more or not texts:
        return shown
    # All of the data fits without the text, which a door may have to show in its place.
    said = f"{LEFT_OUT} The data is whole, and the text that repeats it is left out."
    return replace(shown, warnings=[*shown.warnings, said], more=More(handle, size))


def _within(
    whole: Result, other_text: str, cursor: More, most: int, room: int, preview: int = sys.maxsize
) -> Result:
    """At most `room` bytes of data, in `most` bytes in all. `cursor` is where the page begins."""
    value, files, offset = whole.data, whole.content, cursor.offset or 0
    size, notes = size_of(value), []
    if len(files) > (count := most // _PREVIEW_SHARE // _PER_FILE):
        last = handles.of_part(cursor.handle, len(files))
        notes.append(f"{LEFT_OUT} {count} of {len(files):,} files are listed. The last is {last}.")
        whole = replace(whole, content=files[:count])
    if other_text and not offset and size_of(other_text) <= min(most // _PREVIEW_SHARE, room):
        whole = replace(whole, content=[{"type": "text", "text": other_text}, *whole.content])
    else:
        notes += _noted(other_text, cursor)
    # The words about a page depend on it, so its room is found by trial.
    room = min(room, most)
    while True:
        shown = page(value, offset, min(room, preview), room)
        if shown.is_partial:
            result = _paged(whole, shown, notes, cursor, size)
        else:
            more = More(cursor.handle, _file_size(whole) or size) if notes or files else None
            result = replace(whole, data=shown.data, warnings=[*whole.warnings, *notes], more=more)
        if (excess := model_size(result) + MODEL_MARGIN - most) <= 0:
            return result
        if room <= _LEAST_ROOM:  # under a small limit, long names can fill it alone
            return replace(result, warnings=[LEFT_OUT], content=[])
        room = max(min(room, size_of(shown.data)) - excess, _LEAST_ROOM)


def _paged(whole: Result, shown: Page, notes: list[str], cursor: More, size: int) -> Result:
    value, offset = whole.data, cursor.offset or 0
    said = f"{LEFT_OUT} The whole has {size:,} bytes. {counts(value, shown, offset, cursor.select)}"
    if not (offset or isinstance(value, str)):
        said += f" The shape of the whole is {shape_of(value)}."
    more = More(cursor.handle, size, shown.offset, cursor.select)
    return replace(whole, data=shown.data, warnings=[*whole.warnings, said, *notes], more=more)


def _noted(other_text: str, cursor: More) -> list[str]:
    if not other_text or cursor.offset:
        return []
    handle = handles.of_part(cursor.handle, handles.TEXT)
    return [f"{LEFT_OUT} Its text of {len(other_text):,} characters has the handle {handle}."]


def _brief(result: Result, most: int) -> Result:
    """Whatever else a provider or a card can make long, in a third of a model's limit."""
    share = most // 16
    brief = replace(
        result,
        note=cut(result.note, share),
        etag=result.etag if len(result.etag) <= share // 2 else "",
        warnings=cut(result.warnings, share),
        headers=cut(result.headers, share),
    )
    if error := result.error:
        violations = error.violations
        while size_of(violations) > share:
            violations = violations[: len(violations) // 2]
        brief.error = replace(
            error,
            message=cut(error.message, share),
            violations=violations,
            alternatives=cut(error.alternatives, share // 2),
            fallback_message=cut(error.fallback_message, share // 2),
        )
    if result.mcp and (own := result.mcp.get("error")):
        brief.mcp = {"error": own | {"message": cut(str(own.get("message", "")), share)}}
    if brief != result:
        brief.warnings = [*brief.warnings, _cut("long details of this result are shortened.")]
    return brief


def _stands_for_file(result: Result) -> bool:
    """Whether its data has a file's size in place of its bytes."""
    return is_file_data(result.data) and "bytes" in result.data and bool(result.content)


def _file_size(result: Result) -> int:
    return sum(int(summary(part)["bytes"]) for part in files_in(result.content))


def _cut(said: str) -> str:
    return str(CallWarning(said, WarningKind.CUT))


def item_note(position: int, item: Result) -> str:
    """For a stream's result, about an item that came only in part."""
    whole = f"Its handle is {item.more.handle}." if item.more else item.warnings[-1]
    return _cut(f"item {position} of the stream is incomplete. {whole}")
