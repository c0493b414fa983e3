"""The records of API keys, and the two keys that a new registry starts with."""

from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Principal, Role
from reach_core.access.api_keys import is_key, key_digest, key_id
from reach_core.catalog.records import DEFAULT_WORKSPACE, NONE, ApiKey, Key, Kind, Stored, spec_of
from registry_svc.store import Store, Writes


def key_record(workspace: str, principal: str, key: str) -> dict[Key, Stored]:
    place = Key(workspace, NONE, Kind.API_KEY, key_id(key))
    return {place: Stored(spec_of(ApiKey(principal, key_digest(key))))}


async def install_first_keys(store: Store, admin_key: str, service_key: str) -> None:
    """Whoever can reach etcd rules Reach anyway, so a registry's own keys need no other proof."""
    if not (is_key(admin_key) and is_key(service_key)):
        raise ReachError(
            Reason.INVALID_REQUEST,
            "The admin and service keys must look like reach_<12 hex digits>_<32 or more "
            "letters and digits>. Remove a damaged key file to get a new key.",
        )
    owners = [
        (DEFAULT_WORKSPACE, Principal(name="admin", roles=[Role.ADMIN]), admin_key),
        (NONE, Principal(name="reach", roles=[Role.SERVICE]), service_key),
    ]

    async def plan() -> Writes:
        writes: dict[Key, Stored] = {}
        for workspace, principal, key in owners:
            record = key_record(workspace, principal.name, key)
            # A key with a history is in place, or was revoked and stays so.
            if not any(str(place) in store.view.changes for place in record):
                place = Key(workspace, NONE, Kind.PRINCIPAL, principal.name)
                writes |= record | {place: Stored(spec_of(principal.document()))}
        return writes

    await store.change("reach", plan)
