"""Adapters by kind, each imported when it is first used, since some drivers are heavy or extras."""

from collections.abc import Callable

from agent_reach.errors import ReachError, Reason
from agent_reach.resources.capability import TRANSPORTS
from agent_reach.resources.credential import Secret
from executor_svc.credentials.secret_store import SecretStore
from executor_svc.credentials.secrets import read_text
from reach_core.access.delegation import hand_over
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Target
from reach_core.plugins import KindUnavailable, load_part
from reach_core.providers.adapter import Adapter, Outbound
from reach_core.providers.context import ProviderContext
from reach_core.providers.network import Network


class ExecutorContext:
    """The executor's `ProviderContext`."""

    def __init__(self, network: Network, mirror: Mirror, secrets: SecretStore) -> None:
        self.network = network
        self.on_description_changed: Callable[[Target], None] = lambda _: None
        self._mirror = mirror
        self._secrets = secrets

    def read_secret(self, workspace: str, secret: Secret) -> str:
        return read_text(secret, self._secrets.access(workspace))

    def description_changed(self, target: Target) -> None:
        self.on_description_changed(target)

    def delegation_token(self, outbound: Outbound, delegate: str, expires: float) -> str:
        caller, catalog = outbound.caller, self._mirror.catalog
        assert caller is not None
        return hand_over(caller, outbound.target.card, delegate, expires, catalog)


class Adapters:
    def __init__(self, context: ProviderContext) -> None:
        self._context = context
        self._loaded: dict[str, Adapter] = {}

    def of(self, kind: str) -> Adapter:
        if kind not in self._loaded:
            try:
                self._loaded[kind] = load_part(kind, "adapter")(self._context)
            except Exception as error:  # any, so that the call is known not to have been sent
                raise ReachError(Reason.UNAVAILABLE, _explain(kind, error)) from None
        return self._loaded[kind]

    async def close(self) -> None:
        for adapter in self._loaded.values():
            await adapter.close()


def _explain(kind: str, error: Exception) -> str:
    if not isinstance(error, KindUnavailable):
        return f"The adapter of the provider kind {kind!r} cannot start ({type(error).__name__})"
    if kind in TRANSPORTS and isinstance(missing := error.__cause__, ModuleNotFoundError):
        return f"The executor lacks {missing.name}. Install Reach with the extra `{kind}`"
    return f"On the executor, {error}"
