"""Which roles may use which RPC. Each `service.py` checks, because the edge calls in process."""

from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Role
from reach_core.catalog.caller import Caller

ANYONE = frozenset(Role)
ADMINS = frozenset({Role.ADMIN})
OPERATORS = ADMINS | {Role.OPERATOR}
AGENTS = OPERATORS | {Role.AGENT}
APPROVERS = ADMINS | {Role.APPROVER}
PROVIDERS = ADMINS | {Role.PROVIDER}
SERVICES = frozenset({Role.SERVICE})

RPC_ROLES: dict[str, frozenset[Role]] = {
    # Registry
    "Apply": OPERATORS,
    "Get": OPERATORS,
    "List": OPERATORS,
    "Delete": OPERATORS,
    "History": OPERATORS,
    "Diff": OPERATORS,
    "Rollback": OPERATORS,
    "Promote": OPERATORS,
    "SaveExamples": OPERATORS | SERVICES,
    "CreateApiKey": ADMINS,
    "RotateApiKey": ADMINS,
    "OpenSession": AGENTS,  # and `sessions` on the principal
    "Register": PROVIDERS | SERVICES,
    "Watch": OPERATORS | SERVICES,
    "CheckRevision": OPERATORS | SERVICES,
    "ListMembers": ANYONE,
    "ReportHealth": SERVICES,
    "ReportSource": SERVICES,
    # Router
    "Route": AGENTS,
    "ListTools": AGENTS,
    "AwaitIndex": ANYONE,
    "Simulate": OPERATORS,
    "FindDuplicates": OPERATORS,
    # Executor
    "Invoke": AGENTS,
    "Upload": AGENTS,
    "InvokeBatch": AGENTS,
    "InvokeStream": AGENTS,
    "Run": AGENTS,
    "Preflight": AGENTS,
    "GetCall": AGENTS | APPROVERS,
    "ReadResult": AGENTS | APPROVERS,
    "DownloadResult": AGENTS | APPROVERS,
    "ListCalls": AGENTS | APPROVERS | SERVICES,
    "Approve": AGENTS | APPROVERS,  # an agent can only deny its own call
    "Resolve": OPERATORS,
    "ListEvents": OPERATORS | SERVICES,
    "GetStats": OPERATORS | SERVICES,
    "GetUsage": OPERATORS | SERVICES,
    "ListExpiries": OPERATORS | SERVICES,
    "NextEndedCalls": SERVICES,
    "AppendEvents": SERVICES,
    "ListLessons": OPERATORS,
    "ForgetLessons": OPERATORS,
    "GetFindStats": OPERATORS,
    "SyncLessons": SERVICES,
    "GetTraffic": SERVICES,
    "GetObstacles": SERVICES,
    "Notify": SERVICES | ADMINS,  # an admin can only send the test message
    "Probe": SERVICES,
    "ProbeDraft": SERVICES,
    "SyncSource": OPERATORS,
    "AwaitRevision": ANYONE,
    "SetSecret": ADMINS,
    "ListSecrets": ADMINS,
    "DeleteSecret": ADMINS,
    # For their own person. `credentials/people.py` says who may name another.
    "Connect": AGENTS | APPROVERS,
    "ListConnections": AGENTS | APPROVERS,
    "Disconnect": AGENTS | APPROVERS,
    # Prober
    "GetHealth": AGENTS | PROVIDERS,
    "ListHealth": AGENTS | PROVIDERS,
    "WatchHealth": AGENTS | PROVIDERS,
    "ProbeNow": OPERATORS,
    "GetReport": OPERATORS,
}


def require(caller: Caller, rpc: str) -> None:
    require_role(caller, RPC_ROLES[rpc], rpc)


def require_role(caller: Caller, roles: frozenset[Role], action: str) -> None:
    if caller.roles.isdisjoint(roles):
        raise ReachError(
            Reason.PERMISSION_DENIED,
            f"{action} needs the role {' or '.join(sorted(roles))}, "
            f"which {caller.principal!r} does not have.",
        )
