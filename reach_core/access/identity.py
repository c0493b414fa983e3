"""From how a caller came in to what it is granted now. Free of I/O."""

from dataclasses import replace
from functools import lru_cache

from agent_reach.errors import ReachError, Reason, shorten
from reach_core.access.caller import Caller, Lent, Origin
from reach_core.access.sessions import Session, unseal
from reach_core.catalog.model import Catalog
from reach_core.catalog.records import DEFAULT_WORKSPACE
from reach_core.patterns import Patterns


def caller_of(catalog: Catalog, origin: Origin, now: float, *, parked: bool = False) -> Caller:
    """Raises UNAUTHENTICATED or PERMISSION_DENIED.

    A `parked` call outlives the expiry of its session, but not that of the session's grants.
    """
    principal = catalog.principals.get((origin.workspace, origin.principal))
    revoked = origin.key_id and origin.key_id not in catalog.api_keys
    untrusted = origin.issuer and (origin.workspace, origin.issuer) not in catalog.issuers
    if principal is None or revoked or untrusted:
        raise ReachError(
            Reason.UNAUTHENTICATED, "The caller's key, issuer or principal was revoked."
        )
    if (
        origin.visiting
        and origin.visiting not in catalog.workspaces
        and _compose(principal, origin, "", ())
    ):
        raise ReachError(
            Reason.NOT_FOUND, f"There is no workspace {shorten(origin.visiting, 60)!r}."
        )
    if not origin.session_token:
        return _compose(principal, origin, "", ())
    session = unseal(origin.session_token, catalog.session_key)
    workspace, opener, key_id = session.opener
    if (workspace, opener) not in catalog.principals or (key_id and key_id not in catalog.api_keys):
        raise ReachError(Reason.UNAUTHENTICATED, "The key that opened this session was revoked.")
    if now >= session.expires and not parked:
        raise ReachError(Reason.UNAUTHENTICATED, "The session has expired. Ask for a new one.")
    live = tuple(position for position, grant in enumerate(session.grants) if now < grant.expires)
    return _compose(principal, origin, catalog.session_key, live)


# Also keeps a caller the same object while nothing changes, which is how streams notice a change.
@lru_cache(maxsize=65536)
def _compose(principal: Caller, origin: Origin, session_key: str, live: tuple[int, ...]) -> Caller:
    caller = replace(principal, origin=origin, env=origin.env, end_user=origin.end_user)
    if origin.visiting:
        if not caller.rules_platform:
            raise ReachError(
                Reason.PERMISSION_DENIED,
                f"Only an admin of the workspace {DEFAULT_WORKSPACE!r} can act in another.",
            )
        # No name holds a slash, so it cannot be taken for a principal of that workspace.
        visitor = f"{origin.workspace}/{origin.principal}"
        caller = replace(caller, workspace=origin.visiting, principal=visitor)
    if origin.session_token:
        caller = _in_session(caller, unseal(origin.session_token, session_key), live)
    return caller


def _in_session(caller: Caller, session: Session, live: tuple[int, ...]) -> Caller:
    if (session.workspace, session.agent) != (caller.workspace, caller.principal):
        raise ReachError(Reason.UNAUTHENTICATED, "The session was opened for another agent.")
    if session.env and not caller.reaches(session.env):
        raise ReachError(
            Reason.PERMISSION_DENIED,
            f"The session is for {session.env!r}, which {caller.principal!r} has no access to.",
        )
    grants = session.grants
    return replace(
        caller,
        env=session.env or caller.env,
        end_user=session.end_user or caller.end_user,
        subject_token=session.subject_token,
        session=session,
        lent=tuple(Lent(each, Patterns(grants[each].capabilities), grants[each]) for each in live),
    )
