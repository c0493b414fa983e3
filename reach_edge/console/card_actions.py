"""What an operator does to a card from its page."""

from urllib.parse import urlencode

from agent_reach.errors import ReachError, Reason
from agent_reach.lessons import forget_lessons, keep_lesson
from agent_reach.v1.learning_pb2 import LessonFilter
from reach_edge.console.page_request import PageRequest


async def act(request: PageRequest) -> str:
    """Each action names the state that it wants, so a second click changes nothing more."""
    client, name, env = request.client, request["name"], request["env"]
    if request["enabled"] == "yes":
        await client.apply([await client.get(name, env=env) | {"enabled": True, "successor": None}])
    elif request["enabled"] == "no":
        await client.apply([await client.get(name, env=env) | {"enabled": False}])
    elif request["restore"].isdecimal() and len(request["restore"]) < 19:
        await client.rollback(name, env=env, to_change=int(request["restore"]))
    elif request["forget"]:
        await forget_lessons(client, LessonFilter(env=env, ids=[request["forget"]]))
    elif request["keep"]:
        await keep_lesson(client, request["keep"])
    else:
        raise ReachError(Reason.INVALID_REQUEST, "Press one of the page's buttons.")
    return f"/capability?{urlencode({'name': name, 'env': env})}"
