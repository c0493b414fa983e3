"""What labels and policies on results add to a call, and to the calls beside it."""

from agent_reach import Client
from benchmarks.reach import start_reach
from benchmarks.report import Report
from benchmarks.rig import Rig, program
from benchmarks.rounds import Contender, compare
from benchmarks.stock import NAME, start_provider

_KINDS = ["card_number", "cn_id", "us_ssn", "iban", "phone", "email", "secret", "invisible"]


def run(rig: Rig) -> Report:
    program("h2load")
    provider = start_provider(rig)
    plain, guarded = (start_reach(rig, "up", model="none", deployment=each) for each in "ab")
    card = provider.card()
    plain_key = plain.admit_agent(card)
    key = guarded.admit_agent(
        card,
        card | {"name": "untrusted", "returns": ["untrusted"]},
        card | {"name": "redacted"},
        card | {"name": "sends", "sends_to": ["sku"]},
    )
    policy = {"kind": "Policy", "name": "pii", "capabilities": ["redacted"], "on": "result"}
    with Client(guarded.grpc, guarded.admin_key) as admin:
        admin.apply([policy | {"detect": _KINDS, "then": "redact"}])
    # In this order, so that a trusted answer has named the destination before it is needed.
    ours = {
        "No label, beside labelled cards": NAME,
        "An untrusted answer": "untrusted",
        "Redacting all eight kinds": "redacted",
        "A destination from an answer": "sends",
    }
    baseline = Contender("No label anywhere", plain.pid, plain.invoking(plain_key, NAME))
    contenders = [Contender(row, guarded.pid, guarded.invoking(key, e)) for row, e in ours.items()]
    return compare(rig, provider, "one REST read over gRPC", baseline, contenders)
