"""An agent on the generated stubs alone, as one in any other language would be written.

It finds the capability for an intent and calls it. Set REACH_URL and REACH_API_KEY first.
"""

import argparse
import os
import sys
from contextlib import ExitStack

import grpc

from agent_reach.v1.call_pb2 import OUTCOME_OK, Call
from agent_reach.v1.capability_pb2 import EFFECT_READ
from agent_reach.v1.executor_pb2 import InvokeRequest
from agent_reach.v1.executor_pb2_grpc import ExecutorServiceStub
from agent_reach.v1.registry_pb2 import ListMembersRequest
from agent_reach.v1.registry_pb2_grpc import RegistryServiceStub
from agent_reach.v1.router_pb2 import RouteRequest
from agent_reach.v1.router_pb2_grpc import RouterServiceStub


def act(url: str, api_key: str, intent: str, arguments: str) -> str:
    login = (("authorization", f"Bearer {api_key}"),)
    with ExitStack() as channels:

        def connect(address: str) -> grpc.Channel:
            options = [("grpc.enable_http_proxy", 0)]
            return channels.enter_context(grpc.insecure_channel(address, options))

        # One address is enough: the registry says where each service runs.
        registry = RegistryServiceStub(connect(url))
        members = registry.ListMembers(ListMembersRequest(), metadata=login, timeout=5).members
        where = {service: member.address for member in members for service in member.services}
        if absent := {"router", "executor"} - where.keys():
            sys.exit(f"No {' or '.join(sorted(absent))} is running.")
        router = RouterServiceStub(connect(where["router"]))
        executor = ExecutorServiceStub(connect(where["executor"]))

        found = router.Route(RouteRequest(intent=intent), metadata=login, timeout=10)
        if not found.match:
            sys.exit(found.message)
        chosen = next(each for each in found.candidates if each.name == found.match)
        if chosen.effect != EFFECT_READ:
            sys.exit(f"{chosen.name} changes things, and a match alone is no reason to run it.")

        # A real agent has its model write the arguments, from `chosen.input_schema`.
        call = Call(name=chosen.name, arguments=arguments, env=found.env, intent=intent)
        result = executor.Invoke(InvokeRequest(call=call), metadata=login, timeout=30).result
        if result.outcome != OUTCOME_OK:
            sys.exit(f"{result.error.reason}: {result.error.message}")
        return f"{chosen.name}: {result.data}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("intent", help="what you want, in English or Chinese")
    parser.add_argument("arguments", nargs="?", default="{}", help="a JSON object")
    given = parser.parse_args()
    url, api_key = os.environ.get("REACH_URL"), os.environ.get("REACH_API_KEY")
    if not (url and api_key):
        parser.error("set REACH_URL and REACH_API_KEY; examples/shop.py prints both")
    try:
        print(act(url, api_key, given.intent, given.arguments))
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
