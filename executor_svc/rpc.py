"""The executor over gRPC."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing
from functools import partial
from time import monotonic

from agent_reach.durations import to_seconds
from agent_reach.errors import ReachError, Reason
from agent_reach.limits import MAX_ARGUMENT_BYTES
from agent_reach.results import Result
from agent_reach.v1 import (
    alert_pb2,
    call_pb2,
    connection_pb2,
    learning_pb2,
    report_pb2,
    traffic_pb2,
)
from agent_reach.v1 import executor_pb2 as pb
from executor_svc.events.rpc import EventRpc
from executor_svc.response_size import BatchResponse, Keep, fit, room_for
from executor_svc.service import ExecutorService
from reach_core.access.authenticator import Authenticator
from reach_core.access.rpcs import require
from reach_core.catalog.caller import Caller
from reach_core.catalog.programs import CALLER_WAITS_FOR
from reach_core.executor_api import PLAIN, Invocation, View
from reach_core.serving.handlers import Context, metadata, streaming, unary
from reach_core.serving.server import REQUEST_TIMEOUT
from reach_providers.shared.spool import receive_upload

# Of the RPC's deadline, kept back so that the result arrives before it.
_RETURN_TRIP = 0.05
_PART_BYTES = 512 * 1024


class ExecutorRpc(EventRpc):
    def __init__(self, authenticator: Authenticator, service: ExecutorService) -> None:
        super().__init__(authenticator, service.events)
        self._service = service

    def end_streams(self) -> None:
        super().end_streams()
        self._service.programs.is_stopping = True
        self._service.ledger_service.end_polls()

    def _keeping(
        self, caller: Caller, capability: str, result: Result, deadline: float = math.inf
    ) -> Keep:
        return partial(self._service.results.with_handle, caller, capability, result, deadline)

    @unary
    async def Invoke(
        self, caller: Caller, request: pb.InvokeRequest, context: Context
    ) -> pb.InvokeResponse:
        call = _invocation(request.call, _time_left(context), metadata(context, "traceparent"))
        result = await self._service.invoke(caller, call, by_grpc=True)
        response = pb.InvokeResponse()
        result.fill(response.result)
        if result.content or call.view.for_model:  # no other can be too large
            keep = self._keeping(caller, call.name, result)
            await fit(response, response.result, keep, large=request.call.large_response)
        return response

    @unary
    async def Upload(
        self, caller: Caller, parts: AsyncIterator[pb.UploadRequest], context: Context
    ) -> pb.UploadResponse:
        require(caller, "Upload")
        asked = call_pb2.Call()

        async def arguments() -> AsyncIterator[bytes]:
            reading = aiter(parts)
            while part := await _next_part(reading):
                if not asked.name:
                    asked.CopyFrom(part.call)
                yield part.arguments

        text = await receive_upload(arguments(), MAX_ARGUMENT_BYTES, caller.workspace)
        if not text:  # as when it is cancelled, which must not pass for a call with none
            raise ReachError(Reason.INVALID_REQUEST, "The upload has no arguments.")
        call = _invocation(asked, _time_left(context), metadata(context, "traceparent"))
        call.arguments = text
        del text  # the executor lets go of it once it is decoded
        result = await self._service.invoke(caller, call)
        response = pb.UploadResponse()
        result.fill(response.result)
        keep = self._keeping(caller, call.name, result)
        await fit(response, response.result, keep, large=asked.large_response)
        return response

    @unary
    async def InvokeBatch(
        self, caller: Caller, request: pb.InvokeBatchRequest, context: Context
    ) -> pb.InvokeBatchResponse:
        left, traceparent = _time_left(context), metadata(context, "traceparent")
        calls = [_invocation(call, left, traceparent) for call in request.calls]
        if request.HasField("timeout"):
            for call in calls:
                call.timeout = _shorter(call.timeout, request)
        batch = BatchResponse(len(calls), large=any(c.large_response for c in request.calls[:1]))
        deadline = math.inf if left is None else monotonic() + left

        def take(position: int, result: Result) -> Awaitable[None]:
            keep = self._keeping(caller, calls[position].name, result, deadline)
            return batch.put(position, result, keep)

        await self._service.invoke_batch(caller, calls, take)
        return batch.response

    @streaming
    async def InvokeStream(
        self, caller: Caller, request: pb.InvokeStreamRequest
    ) -> AsyncIterator[pb.InvokeStreamResponse]:
        call = _invocation(request.call, None, request.traceparent)
        batches = self._service.invoke_stream(caller, call, to_seconds(request.window))
        async with aclosing(batches):
            async for items, result in batches:
                response = pb.InvokeStreamResponse(items=items)
                if result:
                    result.fill(response.result)
                    keep = self._keeping(caller, call.name, result)
                    await fit(response, response.result, keep, large=request.call.large_response)
                yield response

    @unary
    async def Run(self, caller: Caller, request: pb.RunRequest, context: Context) -> pb.RunResponse:
        require(caller, "Run")
        options = request.options
        call = _invocation(options, _time_left(context), metadata(context, "traceparent"))
        if options.name or options.arguments:
            raise ReachError(Reason.INVALID_REQUEST, "A program has no `name` or `arguments`.")
        if not options.HasField("timeout") and call.timeout:
            call.timeout = min(call.timeout, CALLER_WAITS_FOR)
        call.make_program(request.code, reads_only=request.reads_only)
        result, response = await self._service.invoke(caller, call), pb.RunResponse()
        result.fill(response.result)
        keep = self._keeping(caller, "", result)
        await fit(response, response.result, keep, large=options.large_response)
        return response

    @unary
    async def Preflight(
        self, caller: Caller, request: pb.PreflightRequest, _: Context
    ) -> pb.PreflightResponse:
        return await self._service.preflight(caller, _invocation(request.call, None, ""))

    @unary
    async def GetCall(
        self, caller: Caller, request: pb.GetCallRequest, _: Context
    ) -> pb.GetCallResponse:
        wait, view = to_seconds(request.wait), View(request.select)
        row, result = await self._service.get_call(caller, request.call_id, wait, view)
        response = pb.GetCallResponse(call=self._service.ledger_service.record(caller, row, result))
        keep = self._keeping(caller, row.capability, result)
        await fit(response, response.call.result, keep, large=request.large_response)
        return response

    @unary
    async def ReadResult(
        self, caller: Caller, request: pb.ReadResultRequest, _: Context
    ) -> pb.ReadResultResponse:
        view = View(request.select, request.for_model)
        result = await self._service.results.read(caller, request.handle, request.offset, view)
        response = pb.ReadResultResponse()
        result.fill(response.result)
        if (size := response.ByteSize()) > room_for(large=request.large_response):
            raise ReachError(
                Reason.INVALID_REQUEST,
                f"This page is a file or one item of {size:,} bytes, too large for this gRPC "
                "response. Set `large_response`, select a part of it, or use DownloadResult.",
            )
        return response

    @streaming
    async def DownloadResult(
        self, caller: Caller, request: pb.DownloadResultRequest
    ) -> AsyncIterator[pb.DownloadResultResponse]:
        body, media_type, filename = await self._service.results.download(caller, request.handle)
        yield pb.DownloadResultResponse(media_type=media_type, filename=filename)
        for start in range(0, len(body), _PART_BYTES):
            yield pb.DownloadResultResponse(data=body[start : start + _PART_BYTES])

    @unary
    async def ListCalls(
        self, caller: Caller, request: pb.ListCallsRequest, _: Context
    ) -> pb.ListCallsResponse:
        return await self._service.ledger_service.list_calls(caller, request)

    @unary
    async def Approve(
        self, caller: Caller, request: pb.ApproveRequest, _: Context
    ) -> pb.ApproveResponse:
        response = await self._service.ledger_service.approve(caller, request)
        await fit(response, response.call.result, None, large=False)
        return response

    @unary
    async def Resolve(
        self, caller: Caller, request: pb.ResolveRequest, _: Context
    ) -> pb.ResolveResponse:
        return await self._service.ledger_service.resolve(caller, request)

    @unary
    async def Probe(self, caller: Caller, request: pb.ProbeRequest, _: Context) -> pb.ProbeResponse:
        return await self._service.probe(caller, request)

    @unary
    async def SyncSource(
        self, caller: Caller, request: pb.SyncSourceRequest, _: Context
    ) -> pb.SyncSourceResponse:
        return await self._service.sources.sync(caller, request)

    @unary
    async def AwaitRevision(
        self, caller: Caller, request: pb.AwaitRevisionRequest, _: Context
    ) -> pb.AwaitRevisionResponse:
        return await self._service.await_revision(caller, request)

    @unary
    async def SetSecret(
        self, caller: Caller, request: pb.SetSecretRequest, _: Context
    ) -> pb.SetSecretResponse:
        return await self._service.secrets.set(caller, request)

    @unary
    async def ListSecrets(
        self, caller: Caller, request: pb.ListSecretsRequest, _: Context
    ) -> pb.ListSecretsResponse:
        return await self._service.secrets.list(caller, request)

    @unary
    async def DeleteSecret(
        self, caller: Caller, request: pb.DeleteSecretRequest, _: Context
    ) -> pb.DeleteSecretResponse:
        return await self._service.secrets.delete(caller, request)

    @unary
    async def Connect(
        self, caller: Caller, request: connection_pb2.ConnectRequest, _: Context
    ) -> connection_pb2.ConnectResponse:
        return await self._service.connections.connect(caller, request)

    @unary
    async def ListConnections(
        self, caller: Caller, request: connection_pb2.ListConnectionsRequest, _: Context
    ) -> connection_pb2.ListConnectionsResponse:
        return await self._service.connections.list(caller, request)

    @unary
    async def Disconnect(
        self, caller: Caller, request: connection_pb2.DisconnectRequest, _: Context
    ) -> connection_pb2.DisconnectResponse:
        return await self._service.connections.disconnect(caller, request)

    @unary
    async def ListLessons(
        self, caller: Caller, request: learning_pb2.ListLessonsRequest, _: Context
    ) -> learning_pb2.ListLessonsResponse:
        return await self._service.learning.list_lessons(caller, request)

    @unary
    async def ForgetLessons(
        self, caller: Caller, request: learning_pb2.ForgetLessonsRequest, _: Context
    ) -> learning_pb2.ForgetLessonsResponse:
        return await self._service.learning.forget(caller, request)

    @unary
    async def GetFindStats(
        self, caller: Caller, request: learning_pb2.GetFindStatsRequest, _: Context
    ) -> learning_pb2.GetFindStatsResponse:
        return await self._service.learning.find_stats(caller, request)

    @unary
    async def SyncLessons(
        self, caller: Caller, request: learning_pb2.SyncLessonsRequest, _: Context
    ) -> learning_pb2.SyncLessonsResponse:
        return await self._service.learning.sync(caller, request)

    @unary
    async def GetTraffic(
        self, caller: Caller, request: traffic_pb2.GetTrafficRequest, _: Context
    ) -> traffic_pb2.GetTrafficResponse:
        return self._service.get_traffic(caller, request)

    @unary
    async def GetObstacles(
        self, caller: Caller, request: pb.GetObstaclesRequest, _: Context
    ) -> pb.GetObstaclesResponse:
        return await self._service.get_obstacles(caller, request)

    @unary
    async def GetUsage(
        self, caller: Caller, request: report_pb2.GetUsageRequest, _: Context
    ) -> report_pb2.GetUsageResponse:
        return await self._service.usage.get_usage(caller, request)

    @unary
    async def ListExpiries(
        self, caller: Caller, request: alert_pb2.ListExpiriesRequest, _: Context
    ) -> alert_pb2.ListExpiriesResponse:
        return await self._service.notices.list_expiries(caller, request)

    @unary
    async def NextEndedCalls(
        self, caller: Caller, request: alert_pb2.NextEndedCallsRequest, _: Context
    ) -> alert_pb2.NextEndedCallsResponse:
        return await self._service.ended_calls.next(caller, request)

    @unary
    async def ProbeDraft(
        self, caller: Caller, request: pb.ProbeDraftRequest, _: Context
    ) -> pb.ProbeDraftResponse:
        return await self._service.probe_draft(caller, request)

    @unary
    async def Notify(
        self, caller: Caller, request: alert_pb2.NotifyRequest, _: Context
    ) -> alert_pb2.NotifyResponse:
        return await self._service.notices.notify(caller, request)


async def _next_part(parts: AsyncIterator[pb.UploadRequest]) -> pb.UploadRequest | None:
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT):
            return await anext(parts, None)
    except TimeoutError:
        message = f"No part of the upload came for {REQUEST_TIMEOUT:.0f} s. Nothing was sent."
        raise ReachError(Reason.INVALID_REQUEST, message) from None


def _time_left(context: Context) -> float | None:
    left: float | None = context.time_remaining()
    return None if left is None else max(left - _RETURN_TRIP, left / 2)


def _shorter(timeout: float | None, message: call_pb2.Call | pb.InvokeBatchRequest) -> float | None:
    if not message.HasField("timeout"):
        return timeout
    asked = to_seconds(message.timeout)
    return asked if timeout is None else min(asked, timeout)


def _invocation(call: call_pb2.Call, timeout: float | None, traceparent: str) -> Invocation:
    return Invocation(
        call.name,
        call.arguments,
        call.env,
        call.idempotency_key,
        _shorter(timeout, call),
        call.intent,
        traceparent,
        call.expected_version,
        to_seconds(call.wait) if call.HasField("wait") else 0.0,
        to_seconds(call.defer) if call.HasField("defer") else None,
        timeout,
        view=View(call.select, call.for_model) if call.select or call.for_model else PLAIN,
    )
