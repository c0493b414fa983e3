"""A handle as an argument stands for its file, which so never passes through the caller."""

from base64 import b64encode
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from time import time
from typing import Any

from agent_reach import handles, jsontext
from agent_reach.errors import ReachError, Reason
from agent_reach.limits import MAX_ARGUMENT_BYTES, SMALL_ARGUMENT_BYTES, TOO_LARGE
from agent_reach.results import File
from executor_svc.admission.requests import read_request
from executor_svc.context import Call, Mode
from executor_svc.ledger.claims import unadmitted_draft
from executor_svc.ledger.large_arguments import GIVEN, LargeArguments
from executor_svc.results.service import ResultService
from reach_core import uploads
from reach_core.access.identity import caller_of
from reach_core.access.scopes import choose_scope
from reach_core.catalog.mirror import Mirror
from reach_core.serving.handlers import public_error

MAX_HANDLES = 100
_PREFIX_BYTES = handles.PREFIX.encode()
_BESIDE_A_HANDLE = {"handle", "filename", "media_type"}


def may_name_handles(call: Call) -> bool:
    text = call.invocation.arguments
    if not text:  # a step's large arguments have yet to be loaded
        return bool(call.large and call.depth and call.given is None)
    return handles.PREFIX in text if isinstance(text, str) else _PREFIX_BYTES in text


class HandleArguments:
    def __init__(self, mirror: Mirror, results: ResultService, kept: LargeArguments) -> None:
        self._mirror = mirror
        self._results = results
        self._kept = kept

    async def resolve(self, call: Call) -> ReachError | None:
        """Leaves `call` as if its caller had sent the files. Returns the refusal, if any."""
        try:
            await self._resolve(call)
        except Exception as error:  # any, or one call's fault would hide the results of its batch
            self._keep_key(call)
            return public_error(error)
        return None

    def _keep_key(self, call: Call) -> None:
        """So that a write which is repeated after its handle has expired is still replayed."""
        invocation = call.invocation
        if call.unresolved is not None and invocation.idempotency_key:
            with suppress(ReachError):
                call.env = choose_scope(self._mirror.catalog, call.caller, invocation.env).env
                call.given = call.unresolved
                call.key = call.scoped("key", invocation.idempotency_key)

    async def _resolve(self, call: Call) -> None:
        invocation, caller = call.invocation, call.caller
        if call.large:
            with uploads.IN_MEMORY.counting(caller.workspace) as add:
                add(0 if uploads.has_room() else len(invocation.arguments))
                await uploads.take_room(caller.workspace, MAX_ARGUMENT_BYTES)
            invocation.arguments = invocation.arguments or await self._kept.load(call.id, GIVEN)
            if not may_name_handles(call):
                return
        given = await uploads.work(call.large, read_request, invocation)
        if not (named := await uploads.work(call.large, _handles_in, given)):
            return
        call.unresolved = given
        if len(named) > MAX_HANDLES:
            raise _too_much(f"name more than {MAX_HANDLES} handles")
        if call.mode is Mode.RESUMED:
            caller = caller_of(self._mirror.catalog, caller.origin, time(), parked=True)
        try:
            found = {
                each: await self._results.find(caller, each, invocation.view.source)
                for each in named
            }
        except ReachError as refusal:
            refusal.message += " This call was not sent."
            raise
        size = len(invocation.arguments)
        most = size + sum(found[each].size * count for each, count in named.items()) * 4 // 3
        if most > SMALL_ARGUMENT_BYTES:
            await uploads.take_room(caller.workspace, min(most, MAX_ARGUMENT_BYTES))
        files: dict[str, dict[str, str]] = {}
        for handle, kept in found.items():
            file = await self._results.file(kept, handle)
            if (size := size + len(file.body) * 4 // 3 * named[handle]) > MAX_ARGUMENT_BYTES:
                raise _too_much(f"would be {TOO_LARGE}")
            files[handle] = await uploads.work(size, _as_argument, file)
        given = await uploads.work(call.large, _with_files, given, files.__getitem__)
        text = await uploads.work(size, jsontext.encode, given)
        was_large, call.large = call.large, len(text) if len(text) > SMALL_ARGUMENT_BYTES else 0
        call.invocation = replace(invocation, arguments=text)
        if call.mode is Mode.RESUMED and call.large and not was_large:
            # Its row is about to say that its arguments are kept apart, and it may wait again.
            await self._kept.keep(unadmitted_draft(call), GIVEN, given)


def _handles_in(arguments: dict[str, Any]) -> Counter[str]:
    named: Counter[str] = Counter()

    def count(handle: str) -> dict[str, str]:
        named[handle] += 1
        return {}

    _with_files(arguments, count)
    return named


def _with_files(
    arguments: dict[str, Any], file_of: Callable[[str], dict[str, str]]
) -> dict[str, Any]:
    def copy(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(copy, value)]
        if not isinstance(value, dict):
            return file_of(value) if handles.is_handle(value) else value
        if value.keys() <= _BESIDE_A_HANDLE and handles.is_handle(value.get("handle")):
            return file_of(value["handle"]) | {k: v for k, v in value.items() if k != "handle"}
        return {key: copy(each) for key, each in value.items()}

    return {name: copy(each) for name, each in arguments.items()}


def _as_argument(file: File) -> dict[str, str]:
    encoded = b64encode(file.body).decode()
    return {"base64": encoded, "filename": file.filename, "media_type": file.media_type}


def _too_much(what: str) -> ReachError:
    return ReachError(Reason.INVALID_ARGUMENTS, f"The arguments {what}. Nothing was sent.")
