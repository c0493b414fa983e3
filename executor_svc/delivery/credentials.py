"""The only way from a target to a secret, and the place where its binding is enforced."""

from weakref import WeakKeyDictionary

from agent_reach.errors import ReachError, Reason
from executor_svc.adapters.base import Auth
from executor_svc.delivery.secrets import read_credential
from reach_core.catalog.model import Binding, Scope, Target, credential_fault

# A rotated secret is in use after at most this long, and at once after a 401.
_REREAD_AFTER = 1.0


class Credentials:
    def __init__(self) -> None:
        self._read: WeakKeyDictionary[Binding, tuple[Auth, float]] = WeakKeyDictionary()

    async def auth(self, scope: Scope, target: Target, now: float) -> Auth:
        """Raises CREDENTIAL_FAILED."""
        binding = scope.credentials.get(target.endpoint.spec.credential or "")
        fault = credential_fault(binding, target.card, target.endpoint)
        if fault or binding is None:
            raise ReachError(Reason.CREDENTIAL_FAILED, fault)
        known = self._read.get(binding)
        if known is None or now - known[1] > _REREAD_AFTER:
            known = self._read[binding] = read_credential(binding.spec), now
        return known[0]

    def refused(self, scope: Scope, target: Target) -> None:
        if binding := scope.credentials.get(target.endpoint.spec.credential or ""):
            self._read.pop(binding, None)
