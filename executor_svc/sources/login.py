"""The login with which a Source's description is read."""

import shlex
from contextlib import suppress
from dataclasses import replace
from time import monotonic

from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Source, parse_card
from agent_reach.resources.source import Person
from executor_svc.credentials.credentials import Credentials
from executor_svc.credentials.token_endpoint import Token
from executor_svc.credentials.tokens import Tokens
from reach_core.catalog.card import compile_card
from reach_core.catalog.model import Catalog, CompiledCredential, Target
from reach_core.catalog.records import Key
from reach_core.providers.adapter import NO_AUTH, Answer, Auth, Outbound

_TOKEN_SECONDS = 15.0


class SourceLogin:
    """For one reading. `secrets` collects what it has handed out, to be masked."""

    def __init__(
        self, credentials: Credentials, catalog: Catalog, key: Key, source: Source
    ) -> None:
        self._credentials, self._catalog, self._source = credentials, catalog, source
        self._scope = catalog.scope(key.workspace, key.env)
        self.secrets: set[str] = set()
        # If the reading went without a person's connection: why, and what to do.
        self.unconnected = ""
        self._personal: Auth | None = None

    async def wait_for_secrets(self) -> None:
        if vault := self._credentials.vault:
            await vault.wait_for(self._source.mcp, self._binding and self._binding.spec)

    async def renew(self) -> bool:
        """After a 401. Whether to read again."""
        if self._personal and (binding := self._binding):
            await self._as_person(binding, refused=self._personal)
            return not self.unconnected
        return False

    async def is_connected(self) -> bool:
        with suppress(ReachError):
            if (binding := self._binding) and binding.spec.is_personal:
                await self._as_person(binding)
                return not self.unconnected
        return False

    async def at(self, origin: str) -> Auth:
        """A description is often public, so a Credential that cannot go there is just not sent."""
        binding = self._binding
        if not (binding and origin in binding.spec.origins and self._is_for_its_cards(binding)):
            return NO_AUTH
        auth, tokens = self._credentials.load(binding, self._scope.workspace, monotonic())
        if tokens and not tokens.client.spec.exchange:
            token = await self._token(tokens)
            headers = {**auth.headers, "authorization": f"Bearer {token.value}"}
            auth = replace(auth, headers=headers, secrets=token.secrets + auth.secrets)
        elif binding.spec.is_personal:
            auth = await self._as_person(binding) or auth
        self.secrets.update(auth.secrets)
        return auth

    @property
    def _binding(self) -> CompiledCredential | None:
        return self._scope.credentials.get(self._source.credential or "")

    async def _as_person(
        self, binding: CompiledCredential, refused: Auth | None = None
    ) -> Auth | None:
        named, name, self._personal = self._source.read_as, binding.spec.name, None
        if not (named and (person := self._person(named))):
            self.unconnected = (
                f"The Credential {name} is personal, and the Source's `read_as` names nobody who "
                "exists. Apply it again with a `read_as`."
            )
            return None
        try:
            self._personal = await self._credentials.personal(
                self._scope, binding, person, _TOKEN_SECONDS, refused=refused
            )
            self.unconnected = ""
        except ReachError as error:
            if error.reason != Reason.CONNECTION_REQUIRED:
                raise
            who = named.principal or named.end_user or ""
            option = "--principal" if named.principal else "--end-user"
            command = ["reach", "connect", name, "--env", self._source.env, option, who]
            self.unconnected = (
                f"It is read as {who}, who is not connected to {name}. "
                f"Run `{shlex.join(command)}`, or change `read_as`."
            )
        return self._personal

    def _person(self, named: Person) -> str:
        if named.end_user:
            return f"user:{named.end_user}"
        caller = self._catalog.principals.get((self._scope.workspace, named.principal or ""))
        return caller.person if caller else ""

    def _is_for_its_cards(self, binding: CompiledCredential) -> bool:
        start = f"{self._source.name}."
        return f"{start}*" in binding.cards or any(p.startswith(start) for p in binding.spec.cards)

    async def _token(self, tokens: Tokens) -> Token:
        # A token is asked for on behalf of a target, which says whose egress rules hold.
        source, entrypoint = self._source, {"http": {"url": "http://localhost"}}
        fields = {"name": source.name, "env": source.env, "description": "-", "effect": "read"}
        card = compile_card(parse_card(fields | {"entrypoints": [entrypoint]}))
        target = Target("", "", self._scope.workspace, card, card.endpoints[0])
        token = await tokens.get(Outbound(target, {}, _TOKEN_SECONDS), _TOKEN_SECONDS)
        if isinstance(token, Answer):
            raise ReachError(Reason.CREDENTIAL_FAILED, token.message)
        return token
