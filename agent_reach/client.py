"""The clients that agents use."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from agent_reach import jsontext
from agent_reach.connection import Connection, finish
from agent_reach.durations import set_seconds
from agent_reach.errors import ReachError, Reason
from agent_reach.messages import to_plain
from agent_reach.results import Found, Result, plain_health
from agent_reach.v1 import call_pb2, executor_pb2, prober_pb2, registry_pb2, router_pb2

if TYPE_CHECKING:
    from agent_reach.resources import Model

P = ParamSpec("P")
T = TypeVar("T")

# Longer than any card's deadline, so that the executor's own verdict arrives first.
_LONGEST_CALL = 610.0
_LONGEST_APPLY = 300.0


class AsyncClient:
    """Talks to Reach. Without arguments it reads REACH_URL and REACH_API_KEY, else REACH_HOME.

    A call that fails comes back as a `Result`. `ReachError` means that Reach itself refused the
    request or could not be reached.
    """

    _blocking = False

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self.connection = Connection(url, api_key, blocking=self._blocking)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.connection.close()

    async def find(self, intent: str, *, env: str = "", limit: int = 5) -> Found:
        """Rank the capabilities that this caller may use. Nothing is called."""
        request = router_pb2.RouteRequest(intent=intent, env=env, limit=limit)
        return Found.from_proto(await self.connection.call(request, router_pb2.RouteResponse))

    async def call(
        self,
        name: str | None,
        arguments: Mapping[str, Any] | None = None,
        *,
        env: str = "",
        idempotency_key: str = "",
        timeout: float | None = None,
        intent: str = "",
    ) -> Result:
        """Call a capability. `timeout`, in seconds, shortens the card's deadline."""
        if not name:
            raise ReachError(
                Reason.INVALID_REQUEST,
                "No capability was named. If this is `find(...).match`, nothing matched.",
            )
        call = call_pb2.Call(
            name=name,
            arguments=jsontext.encode(arguments or {}).decode(),
            env=env,
            idempotency_key=idempotency_key,
            intent=intent,
        )
        if timeout is not None:
            set_seconds(call.timeout, timeout)
        response = await self.connection.call(
            executor_pb2.InvokeRequest(call=call),
            executor_pb2.InvokeResponse,
            timeout=_LONGEST_CALL if timeout is None else max(timeout, 0) + 5,
        )
        return Result.from_proto(response.result)

    async def health(self, name: str = "", *, env: str = "") -> list[dict[str, Any]]:
        """The health of one capability, or of all that this caller may see."""
        if name:
            one = prober_pb2.GetHealthRequest(name=name, env=env)
            found = [(await self.connection.call(one, prober_pb2.GetHealthResponse)).capability]
        else:
            found, request = [], prober_pb2.ListHealthRequest(env=env)
            while True:
                page = await self.connection.call(request, prober_pb2.ListHealthResponse)
                found += page.capabilities
                request.page_token = page.next_page_token
                if not page.next_page_token:
                    break
        return [plain_health(each) for each in found]

    async def apply(
        self, resources: Iterable["Mapping[str, Any] | Model"], *, dry_run: bool = False
    ) -> list[dict[str, Any]]:
        """Apply resources, all or none, and return what changed once it is callable."""
        request = registry_pb2.ApplyRequest(dry_run=dry_run)
        for each in resources:
            document = each if isinstance(each, Mapping) else each.document()
            request.resources.add(json=jsontext.encode(document).decode())
        applied = await self.connection.call(
            request, registry_pb2.ApplyResponse, timeout=_LONGEST_APPLY
        )
        if not dry_run:
            await self.connection.settle(applied.revision)
        return [to_plain(change) for change in applied.changes]

    async def delete(
        self, name: str, *, kind: str = "Capability", env: str = ""
    ) -> list[dict[str, Any]]:
        """Remove a resource, and return what changed once no executor serves it."""
        request = registry_pb2.DeleteRequest(kind=kind, name=name, env=env)
        deleted = await self.connection.call(request, registry_pb2.DeleteResponse)
        await self.connection.settle(deleted.revision)
        return [to_plain(change) for change in deleted.changes]

    async def create_api_key(self, principal: str) -> str:
        """Make a key for a principal, and return it once it works."""
        request = registry_pb2.CreateApiKeyRequest(principal=principal)
        created = await self.connection.call(request, registry_pb2.CreateApiKeyResponse)
        await self.connection.settle(created.revision)
        return created.api_key


class BlockingClient(AsyncClient):
    """An `AsyncClient` whose coroutines `finish` can run."""

    _blocking = True


def _sync(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def run(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._client, *args, **kwargs))

    return run


class Client:
    """`AsyncClient` without `await`. Threads may share one."""

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self._client = BlockingClient(url, api_key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _sync(AsyncClient.close)
    find = _sync(AsyncClient.find)
    call = _sync(AsyncClient.call)
    health = _sync(AsyncClient.health)
    apply = _sync(AsyncClient.apply)
    delete = _sync(AsyncClient.delete)
    create_api_key = _sync(AsyncClient.create_api_key)
