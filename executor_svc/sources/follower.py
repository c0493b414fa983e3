"""Keeps one Source read: on its schedule, on its provider's notice, and when an operator asks."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

import structlog

from agent_reach.connection import Connection
from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Source
from agent_reach.v1.registry_pb2 import ReportSourceRequest, ReportSourceResponse
from agent_reach.waiting import within
from executor_svc.credentials.credentials import Credentials
from executor_svc.sources.login import SourceLogin
from executor_svc.sources.reports import failure_of, report_of
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.records import Key
from reach_core.catalog.sources import SourceState, digest_of_settings, settings_of
from reach_core.plugins import load_part
from reach_core.providers.context import ProviderContext
from reach_providers.shared.reader import LoginRefused, Reader, Reading, in_thread

log = structlog.get_logger()

_READ_SECONDS, _REPORT_SECONDS = 180.0, 100.0
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 60.0
# The pause after a notice doubles while notices keep coming and nothing has changed.
_FIRST_PAUSE, _LONGEST_PAUSE, _QUIET = 0.1, 30.0, 5.0
# A provider that is starting may list only a part. So it is asked again before anything is missed.
_CONFIRM_AFTER = 2.0
_TRIES = 3
# While a Source fails for want of a connection, its tools come this soon after the consent.
_LOOK_FOR_PERSON = 1.0


@dataclass(frozen=True, slots=True)
class FollowerContext:
    """What all followers share."""

    mirror: Mirror
    registry: Connection
    context: ProviderContext
    credentials: Credentials
    # One executor keeps the schedule and listens. Any reads when it is asked or hears a notice.
    is_leader: Callable[[], bool]


class SourceFollower:
    def __init__(self, shared: FollowerContext, key: Key, source: Source) -> None:
        self._shared, self._key, self.source = shared, key, source
        self._reader: Reader | None = None
        self._reader_settings = ""
        self._lock = asyncio.Lock()
        self._woken = asyncio.Event()
        self._is_noticed = self._awaits_person = False
        self._last_read = -math.inf
        self._retry = 0.0
        # The Source as it was last reported on, when, and what the registry answered.
        self._reported: tuple[Source, float, ReportSourceResponse] | None = None

    def notice(self) -> None:
        self._is_noticed = True
        self._woken.set()

    def reconsider(self, source: Source) -> None:
        """The Source, or the leading executor, may have changed."""
        if source != self.source:
            self.source, self._last_read, self._retry = source, -math.inf, 0.0
        self._woken.set()

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        try:
            while True:
                is_due = await self._wait()
                is_quiet = is_due or monotonic() - self._last_read > pause + _QUIET
                async with self._lock:
                    if not (self._is_noticed or self._seconds_left() <= 0):
                        continue  # an operator's reading came between
                    is_news = await self._read_unasked(is_afresh=is_due)
                pause = _FIRST_PAUSE if is_news or is_quiet else min(pause * 2, _LONGEST_PAUSE)
                await asyncio.sleep(pause)
        finally:
            await self._close_reader()

    async def sync(self, author: str, *, adopt: bool, if_unread: bool) -> ReportSourceResponse:
        asked = monotonic()
        async with self._lock:
            if if_unread and self._reported:
                source, at, response = self._reported
                is_read = self._state.settings == settings_of(self.source)
                if source == self.source and (at >= asked or is_read):
                    return response
            wishes = ReportSourceRequest(author=author, is_shown=not if_unread, adopt=adopt)
            for tries_left in reversed(range(_TRIES)):
                source = self.source
                report = await self._read(source, is_afresh=True)
                report.MergeFrom(wishes)
                try:
                    return await self._report(source, report)
                except ReachError as error:
                    if error.reason != Reason.CONFLICT or not tries_left:
                        raise
        raise AssertionError

    @property
    def _state(self) -> SourceState:
        return self._shared.mirror.catalog.source_states.get(self._key) or SourceState()

    def _login(self, source: Source) -> SourceLogin:
        return SourceLogin(self._shared.credentials, self._shared.mirror.catalog, self._key, source)

    def _seconds_left(self) -> float:
        if not self._shared.is_leader():
            return math.inf
        return self._last_read + min(self._retry or math.inf, self.source.every) - monotonic()

    async def _wait(self) -> bool:
        """True if the schedule is due, and False after a notice."""
        while (left := self._seconds_left()) > 0 and not self._is_noticed:
            self._woken.clear()
            is_waiting = self._awaits_person and self._shared.is_leader()
            try:
                await within(
                    min(left, _LOOK_FOR_PERSON if is_waiting else 3600.0), self._woken.wait()
                )
            except TimeoutError:
                if is_waiting and await self._login(self.source).is_connected():
                    self.notice()
        return left <= 0

    async def _read_unasked(self, *, is_afresh: bool) -> bool:
        """Whether there was anything to report."""
        source = self.source
        report = await self._read(source, is_afresh=is_afresh)
        if not self._is_news(source, report):
            self._end_retries(report)
            return False
        if 0 < len(report.cards) < self._state.cards:
            await asyncio.sleep(_CONFIRM_AFTER)
            report = await self._read(source, is_afresh=False)
        try:
            await self._report(source, report)
        except ReachError as error:
            log.info("a reading was not taken", source=str(self._key), cause=error.message)
            self._back_off()
        return True

    def _is_news(self, source: Source, report: ReportSourceRequest) -> bool:
        state = self._state
        if report.fault:  # whose end may be a log with times in it
            return state.fault[:80] != report.fault[:80]
        is_same = (state.reading, state.settings) == (report.reading, settings_of(source))
        # New overrides may mend a skipped card, and `changes: adopt` may take a pending one.
        is_settled = self._reported is not None and self._reported[0] == source
        return not is_same or bool(state.fault) or not is_settled

    async def _read(self, source: Source, *, is_afresh: bool) -> ReportSourceRequest:
        key, shared, serial = self._key, self._shared, self._state.serial
        login = self._login(source)
        self._is_noticed = self._awaits_person = False
        try:
            async with asyncio.timeout(_READ_SECONDS):
                await login.wait_for_secrets()
                reader = await self._reader_for(source)
                reading = Reading(source, key.workspace, login.at, self.notice, is_afresh)
                try:
                    imported = await reader.read(reading)
                except LoginRefused:
                    if not await login.renew():
                        raise
                    imported = await reader.read(reading)
                report = await in_thread(lambda: report_of(source, imported, tuple(login.secrets)))
            if login.unconnected:
                report.notes.append(f"{login.unconnected} This reading had no login.")
        except Exception as error:  # any, since a reader's bug must harm only its own Source
            self._awaits_person = bool(login.unconnected)
            cause = _cause(error)
            if login.unconnected:
                is_refusal = isinstance(error, LoginRefused)
                cause = login.unconnected + ("" if is_refusal else f" Without a login: {cause}")
            report = failure_of(cause, tuple(login.secrets))
            self._back_off()
        finally:
            if source == self.source:
                self._last_read = monotonic()
            if not shared.is_leader():
                await self._close_reader()
            self._woken.set()
        report.name, report.env = key.name, key.env
        report.settings, report.serial = digest_of_settings(source), serial
        return report

    async def _report(self, source: Source, report: ReportSourceRequest) -> ReportSourceResponse:
        registry, mirror = self._shared.registry, self._shared.mirror
        response = await registry.call(
            report, ReportSourceResponse, timeout=_REPORT_SECONDS, workspace=self._key.workspace
        )
        with suppress(TimeoutError):  # so that the next reading begins from this state
            await within(_REPORT_SECONDS, mirror.reached(response.revision))
        self._reported = source, monotonic(), response
        self._end_retries(report)
        return response

    def _end_retries(self, report: ReportSourceRequest) -> None:
        if not report.fault:
            self._retry = 0.0

    def _back_off(self) -> None:
        self._retry = min(self._retry * 2 or _FIRST_RETRY, _LONGEST_RETRY)

    async def _reader_for(self, source: Source) -> Reader:
        if self._reader_settings != settings_of(source):
            await self._close_reader()
        if self._reader is None:
            kind = source.provider_kind
            if (make := await asyncio.to_thread(load_part, kind, "reader")) is None:
                raise ValueError(f"the provider kind {kind!r} has no reader")
            self._reader, self._reader_settings = make(self._shared.context), settings_of(source)
        assert self._reader is not None
        return self._reader

    async def _close_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            try:
                await reader.close()
            except Exception:
                log.exception("a reader did not close", source=str(self._key))


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"it took more than {_READ_SECONDS:.0f} s"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | ReachError):
        return str(error)
    log.exception("a reader failed")
    return f"its reader failed ({type(error).__name__}); see the executor's log"
