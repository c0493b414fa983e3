"""Gives a target its credential, after checking that the credential is bound to its host."""

import math
from dataclasses import dataclass, replace
from time import monotonic
from weakref import WeakKeyDictionary

from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Credential
from executor_svc.credentials.accounts import Accounts
from executor_svc.credentials.secret_store import SecretStore
from executor_svc.credentials.secrets import SecretAccess, read_credential, with_token
from executor_svc.credentials.stored_connection import StoredConnection
from executor_svc.credentials.token_endpoint import OAuthClient, TokenEndpoint
from executor_svc.credentials.tokens import Tokens
from reach_core.catalog.model import CompiledCredential, Scope, Target, credential_fault
from reach_core.providers.adapter import Auth

# A rotated file or variable is in use after at most this long, and at once after a 401.
_REREAD_AFTER = 1.0


@dataclass(slots=True, repr=False)
class _Loaded:
    auth: Auth
    client: OAuthClient | None
    tokens: Tokens | None
    sources: SecretAccess
    at: float


class Credentials:
    def __init__(self, secrets: SecretStore, endpoint: TokenEndpoint, accounts: Accounts) -> None:
        self.accounts = accounts
        self.vault = secrets.vault
        self._secrets = secrets
        self._endpoint = endpoint
        self._read: WeakKeyDictionary[CompiledCredential, _Loaded] = WeakKeyDictionary()

    def read(self, scope: Scope, target: Target, now: float) -> tuple[Auth, Tokens | None]:
        """With `oauth2`, also where its access tokens come from. Raises CREDENTIAL_FAILED.

        Of a personal credential, it gives only the parts that everyone shares.
        """
        binding = _binding(scope, target)
        fault = credential_fault(binding, target.card, target.endpoint)
        if fault or binding is None:
            raise ReachError(Reason.CREDENTIAL_FAILED, fault)
        return self.load(binding, scope.workspace, now)

    def load(
        self, binding: CompiledCredential, workspace: str, now: float
    ) -> tuple[Auth, Tokens | None]:
        """As `read`, for a caller that has checked what it is bound to."""
        known = self._loaded(binding, workspace, now)
        return known.auth, known.tokens

    async def personal(
        self,
        scope: Scope,
        binding: CompiledCredential,
        person: str,
        timeout: float,
        refused: Auth | None = None,
        *,
        may_refresh: bool = True,
    ) -> Auth:
        """With a token of the person's other than the `refused` one. Raises as `Accounts.token`."""
        known = self._loaded(binding, scope.workspace, monotonic())
        tried = refused.login if refused else None
        assert tried is None or isinstance(tried, StoredConnection)
        stored = await self.accounts.token(
            scope, binding, person, known.client, timeout, tried, may_refresh=may_refresh
        )
        assert stored.token is not None
        auth = with_token(known.auth, binding.spec, stored.token.access)
        secrets = stored.secrets + auth.secrets
        return replace(auth, secrets=secrets, account=stored.row.id, login=stored)

    async def accepted(self, auth: Auth) -> None:
        """The provider took a person's token, whatever it did with that token before."""
        if isinstance(auth.login, StoredConnection):
            await self.accounts.tokens.note(auth.login, "")

    def refused(self, scope: Scope, target: Target) -> None:
        if (binding := _binding(scope, target)) and (known := self._read.get(binding)):
            known.at = -math.inf
            if self.vault:
                self.vault.read_again(binding.spec)

    def _loaded(self, binding: CompiledCredential, workspace: str, now: float) -> _Loaded:
        sources = self._secrets.access(workspace)
        known = self._read.get(binding)
        if known is None or known.sources is not sources or now - known.at > _REREAD_AFTER:
            auth, client = read_credential(binding.spec, sources)
            tokens = known.tokens if known else None
            is_shared = client and not client.spec.authorize_url
            if client and is_shared and (tokens is None or tokens.client != client):
                tokens = Tokens(client, self._endpoint)
            known = self._read[binding] = _Loaded(auth, client, tokens, sources, now)
        return known


def credential_of(scope: Scope, target: Target) -> Credential | None:
    binding = _binding(scope, target)
    return binding.spec if binding else None


def exchanges_tokens(scope: Scope, target: Target) -> bool:
    """Whether the target is called with the end user's token in place of Reach's own."""
    binding = _binding(scope, target)
    return bool(binding and binding.spec.oauth2 and binding.spec.oauth2.exchange)


def is_personal(scope: Scope, target: Target) -> bool:
    return target.endpoint.spec.credential in scope.personal


def calls_as_person(scope: Scope, target: Target) -> bool:
    return is_personal(scope, target) or exchanges_tokens(scope, target)


def needs_end_user(scope: Scope, target: Target) -> bool:
    return target.card.spec.require_end_user or calls_as_person(scope, target)


def _binding(scope: Scope, target: Target) -> CompiledCredential | None:
    return scope.credentials.get(target.endpoint.spec.credential or "")
