"""The step between the pipeline and a caller, and the reading of what it has left out."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from msgspec.structs import replace

from agent_reach import handles
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.limits import DEFAULT_MODEL_BYTES
from agent_reach.results import File, Outcome, Result
from executor_svc.answers.cutting import size_of
from executor_svc.answers.shaping import MAX_STREAM_WARNINGS
from executor_svc.context import Call
from executor_svc.db.database import Database
from executor_svc.fingerprints import fingerprint
from executor_svc.results import views, wholes
from executor_svc.results.store import Kept, ResultStore
from executor_svc.results.views import Limits, Shown
from reach_core.access.rpcs import require
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card
from reach_core.catalog.mirror import Mirror
from reach_core.executor_api import View
from reach_core.expressions import selection
from reach_core.providers.turns import AnswerBudget, Turn
from reach_core.serving.handlers import public_error
from reach_core.uploads import Backlog

T = TypeVar("T")

# A caller has its answer by then, and would rather do without a handle than wait longer.
_LONGEST_WRITE = 10.0
# Of one workspace's results that wait in memory for the database.
_WAITING_BYTES = 128 * 1024 * 1024
_NO_HANDLE = "There is no handle for the rest of this result. {}"
_TOO_SLOW = "Reach's database did not take it in time."
_TOO_MANY = "Too many large results are being stored now."


class ResultService:
    """`mark_as_read` takes a caller, a capability, its labels and a call's id."""

    def __init__(
        self,
        database: Database,
        mirror: Mirror,
        mark_as_read: Callable[[Caller, str, list[str], str], Awaitable[None]],
    ) -> None:
        self._mark_as_read = mark_as_read
        self.store = ResultStore(database)
        self._mirror = mirror
        # Not the turns of providers' answers: behind those, a batch's results would pile up.
        self._budget = AnswerBudget()
        self._waiting = Backlog(_WAITING_BYTES)

    def close(self) -> None:
        self._budget.close()

    def is_ready(self, caller: Caller, card: Card | None, result: Result, view: View) -> bool:
        """Whether `present` would return it as it is."""
        if view.select:
            return False
        if view.for_model:
            return views.is_ready(result, _limits(caller, card, result, view).model_bytes)
        # The pipeline holds a card's answer to its size, and nothing does so for any other.
        is_in_size = card or result.data is None or size_of(result.data) <= Limits().max_bytes
        return bool(is_in_size) and views.is_ready(result, None)

    async def present(
        self,
        caller: Caller,
        capability: str,
        result: Result,
        view: View,
        deadline: float = math.inf,
    ) -> Result:
        """What the caller gets of a result. `deadline` is when its transport gives up."""
        card = self._card(caller, result.env, capability)
        if self.is_ready(caller, card, result, view):
            return result
        limits = _limits(caller, card, result, view)
        show = partial(views.show, result, view.select, limits, must_find=True)
        return await self._show(caller, card, result, show, deadline)

    async def present_item(self, call: Call, data: Any, max_bytes: int) -> Any:
        """An item of a stream. The stream's result names the handles of those that are cut."""
        select = call.invocation.view.select
        if not select and size_of(data) <= max_bytes:
            return data
        item = Result(Outcome.OK, data, call_id=call.id, env=call.env)
        item.returns = [*map(str, call.card.spec.returns)] if call.card else []
        # Items differ in form, so one in which `select` finds nothing is null.
        show = partial(views.show, item, select, Limits(max_bytes), must_find=False)
        item = await self._show(call.caller, call.card, item, show, call.deadline)
        if item.warnings and len(call.warnings) <= MAX_STREAM_WARNINGS:
            is_last = len(call.warnings) == MAX_STREAM_WARNINGS
            note = views.item_note(call.emitted, item)
            call.warnings.append(f"{note} Later ones go unmentioned." if is_last else note)
        return item.data

    async def with_handle(
        self, caller: Caller, capability: str, result: Result, deadline: float = math.inf
    ) -> Result:
        """For a result that its transport has no room for."""
        if result.more:
            return result

        def show(handle: str) -> Shown:
            return Shown(views.with_handle(result, handle), result)

        card = self._card(caller, result.env, capability)
        return await self._show(caller, card, result, show, deadline)

    async def read(self, caller: Caller, handle: str, offset: int, view: View) -> Result:
        require(caller, "ReadResult")
        if offset < 0:
            raise ReachError(Reason.INVALID_REQUEST, "An offset cannot be negative.")
        if view.select:
            selection(view.select)
        kept = await self.find(caller, handle, view.source)
        card = self._card(caller, kept.env, kept.capability)

        def page(packed: bytes) -> Result:
            whole = wholes.unpack(packed, handles.split(handle)[1])
            limits = Limits(model_bytes=_limits(caller, card, whole, view).model_bytes)
            return views.read_on(whole, view.select, offset, limits, handle)

        return await self._work_on(kept, page)

    async def download(self, caller: Caller, handle: str) -> File:
        require(caller, "DownloadResult")
        return await self.file(await self.find(caller, handle), handle)

    async def file(self, kept: Kept, handle: str) -> File:
        return await self._work_on(
            kept, lambda packed: wholes.as_file(packed, handle, kept.capability)
        )

    async def find(self, caller: Caller, handle: str, source: str = "") -> Kept:
        """Raises NOT_FOUND, in the same words whether it is unknown or somebody else's."""
        result_id = handles.split(handle)[0]
        kept = await self.store.find(result_id, _owner(caller)) if result_id else None
        if kept is None or (source and not kept.capability.startswith(f"{source}.")):
            raise _unknown(handle)
        if not self._may_still_read(caller, kept):
            name = kept.capability.partition("@")[0] or kept.env
            message = f"{caller.principal!r} is not granted {name} now, so cannot read its result."
            raise ReachError(Reason.PERMISSION_DENIED, message)
        if kept.labels:  # it may be read in another session than the call's
            name = kept.capability.partition("@")[0] or "a run"
            await self._mark_as_read(caller, name, kept.labels.split(), "")
        return kept

    def _may_still_read(self, caller: Caller, kept: Kept) -> bool:
        if caller.spec.require_session and not (caller.session or caller.chain):
            return False
        if kept.env and not caller.reaches(kept.env):
            return False
        if not kept.capability:
            return True
        entry = self._mirror.catalog.scope(caller.workspace, kept.env).find(kept.capability)
        if entry and entry.card:
            return entry.card_for(caller) is not None
        name = kept.capability.partition("@")[0]  # its provider has left, but its grants can tell
        return all(any(name in names for names in each.grants.values()) for each in caller.lineage)

    def _card(self, caller: Caller, env: str, capability: str) -> Card | None:
        scope = self._mirror.catalog.scope(caller.workspace, env)
        entry = scope.find(capability, caller) if capability else None
        return (entry.card_for(caller) or entry.card) if entry else None

    def _turn(self, workspace: str, *, is_read: bool = True) -> closing[Turn]:
        return closing(Turn(self._budget, workspace, is_read, math.inf))

    async def _work_on(self, kept: Kept, work: Callable[[bytes], T]) -> T:
        with self._turn(kept.workspace) as turn:
            await turn.take(kept.size)  # first, so that those who wait hold no memory
            if (packed := await self.store.load(kept)) is None:
                raise _unknown(kept.id)
            return await turn.run(kept.size, work, packed)

    async def _show(
        self,
        caller: Caller,
        card: Card | None,
        result: Result,
        show: Callable[[str], Shown],
        deadline: float,
    ) -> Result:
        """Never raises, since the call has been made and its caller must learn the outcome."""
        handle = handles.new_handle()

        def work() -> tuple[Result, bytes]:
            shown, whole = show(handle)
            return shown, wholes.pack(whole) if shown.more else b""

        try:
            # On a thread even if it is small: a `select` may be a lot of work.
            with self._turn(caller.workspace, is_read=bool(card and card.is_read)) as turn:
                shown, packed = await turn.run(views.weight_of(result.content), work)
        except Exception as error:
            said = f"The answer is withheld. {public_error(error).message}"
            return replace(result, data=None, content=[], warnings=[*result.warnings, said])
        if not packed:
            return shown
        kept = Kept(
            handle, caller.workspace, _owner(caller), result.env, card.reference if card else ""
        )
        kept = kept._replace(labels=" ".join(result.returns))
        if fault := await self._keep(kept, packed, deadline):
            return replace(shown, more=None, warnings=[*shown.warnings, _NO_HANDLE.format(fault)])
        return shown

    async def _keep(self, kept: Kept, packed: bytes, deadline: float) -> str:
        """Returns why it could not be kept, if so."""
        with self._waiting.counting(kept.workspace) as add:
            try:
                add(len(packed))
            except ReachError:
                return _TOO_MANY
            try:
                async with asyncio.timeout(min(_LONGEST_WRITE, deadline - monotonic())):
                    await self.store.put(kept, packed)
            except TimeoutError:
                return _TOO_SLOW
            except Exception as error:
                return public_error(error).message
        return ""


def _limits(caller: Caller, card: Card | None, result: Result, view: View) -> Limits:
    rules = card.answers if card else None
    for each in card.endpoints if card else ():
        rules = each.answers if each.id == result.entrypoint else rules
    model_bytes = None
    if view.for_model:
        stated = filter(None, (rules.model_bytes if rules else None, caller.spec.model_bytes))
        model_bytes = min(stated, default=DEFAULT_MODEL_BYTES)
    return Limits(rules.stated_limit if rules else None, model_bytes)


def _owner(caller: Caller) -> str:
    return fingerprint([caller.workspace, caller.principal, caller.born, caller.person])


def _unknown(handle: str) -> ReachError:
    return ReachError(
        Reason.NOT_FOUND,
        f"{handles.UNKNOWN} {shorten(handle, 60)!r}. A handle works for its own "
        "caller, for up to an hour. For a new one, repeat the read, or get the write by its id.",
    )
