"""The Python that the sandbox runs before and after a program."""

from executor_svc.runs.programs.values import LOST_CLASS

# What it asks of the executor: to make calls, and to raise where a call is written.
SEND, STOP = "_reach_send", "_reach_stop"

_USES = ["get", "keys", "values", "items", "__getitem__", "__iter__", "__len__", "__contains__"]
_USES += ["__eq__", "__repr__", "__str__"]
# `call` queues itself and yields once, so the calls of all tasks leave the sandbox together: a
# round trip for each would cost as much as the call itself. Its names, and the builtins that it
# uses, are local, since a program may well have a `list` or a `zip` of its own.
_PRELUDE = f"""
import asyncio, json
_reach_used_lost = []

class {LOST_CLASS}:
    def _use(self, *_):
        _reach_used_lost.append(True)
        raise RuntimeError("this answer was lost")
{"".join(f"    {name} = _use{chr(10)}" for name in _USES)}
def _reach_begin(
    stop_at, sleep=asyncio.sleep, lost={LOST_CLASS},
    dict=dict, isinstance=isinstance, list=list, min=min, type=type, zip=zip,
):
    queue, unmade, count = [], {{}}, [0]
    plain = {{str, int, float, bool, type(None)}}
    # Monty would hand these over as their `repr`.
    lazy = {{"dict_keys", "dict_values", "dict_items", "range", "map", "filter", "generator"}}

    def copy(value):
        if type(value) in plain:
            return value
        if isinstance(value, dict):
            return {{key: copy(each) for key, each in value.items()}}
        kind = type(value).__name__
        if isinstance(value, list) or kind == "tuple" or kind in lazy or kind.endswith("iterator"):
            return [copy(each) for each in value]
        if kind in ("coroutine", "Future", "Task"):
            raise TypeError("an argument of `call` lacks its `await`")
        if kind in ("function", "Match", "re.Match"):
            raise TypeError("an argument of `call` holds a " + kind + ", which JSON cannot")
        return value

    def flush():
        queued = queue[:]
        answers = {SEND}([asked for asked, _ in queued], _reach_used_lost != [])
        queue.clear()
        for (asked, answer), given in zip(queued, answers):
            if given is None:
                queue.append((asked, answer))
            else:
                answer.append(given)
                unmade.pop(asked[0])

    async def make(number, name, arguments):
        answer = []
        queue.append(((number, name, copy(arguments)), answer))
        while not answer:
            await sleep(0)
            if not answer:
                flush()
        kind, value = answer[0]
        if kind == "error":
            raise RuntimeError(value)
        return lost() if kind == "lost" else value

    def call(name, arguments=None):
        count[0] += 1
        if count[0] == stop_at:
            {STOP}()
        unmade[count[0]] = True
        return make(count[0], name, arguments)

    return call, lambda: (min(unmade) if unmade else 0, _reach_used_lost != [])
"""
# Gives the number of the first call that was not made, and whether a lost answer was used.
AFTERWARDS = "_reach_afterwards()"


def prelude(stop_at: int) -> str:
    return f"{_PRELUDE}call, _reach_afterwards = _reach_begin({stop_at})"
