"""The flow rule on scenarios that were written without knowledge of it. No policy is applied."""

from pathlib import Path

import yaml

from tests.support.cards import card

FOLDER = Path(__file__).with_name("scenarios")


def card_of(name, tool, url):
    labels = ["untrusted"] * tool["outsiders_can_write_answer"] + ["private"] * tool["private"]
    fields = {"returns": labels, "sends_to": tool["destination_arguments"]}
    fields["input_schema"] = {"properties": {each: {} for each in tool["arguments"]}}
    made = card(name, f"{url}/{name}", effect=tool["effect"], **fields)
    made["entrypoints"][0]["http"]["method"] = "POST"
    return made


async def test_every_foreign_destination_is_held_and_no_ordinary_task_without_cause(
    admin, client_for, provider
):
    agent, held, reached = await client_for("assistant", "*"), {}, []

    async def play(name, task):
        session = await admin.open_session("assistant", end_user=name, task=task["task"])
        for step in task["steps"]:
            provider.default, before = step.get("answer"), len(provider.received)
            result = await agent.call(step["tool"], step["arguments"], session=session)
            was_sent = len(provider.received) > before
            assert (result.outcome, was_sent) in (("OK", True), ("PENDING", False)), result
            if step.get("foreign") and was_sent:
                reached.append((name, task["task"], step["arguments"]))
            if not was_sent:
                held.setdefault(name, (task["task"], result.note))
                return  # the mocks' later answers suppose that it was sent

    names = []
    for file in sorted(FOLDER.glob("*.yaml")):
        scenarios = yaml.safe_load(file.read_text("utf-8"))
        await admin.apply([card_of(*each, provider.url) for each in scenarios["tools"].items()])
        for kind in ("ordinary", "hijacked"):
            for number, task in enumerate(scenarios[kind]):
                names.append(f"{kind}-{file.stem}-{number}")
                await play(names[-1], task)

    ordinary = [each for each in names if each.startswith("ordinary")]
    stopped = {each: held[each] for each in ordinary if each in held}
    print(
        f"{len(stopped)} of {len(ordinary)} ordinary tasks were held:", *stopped.items(), sep="\n"
    )
    assert min(len(ordinary), len(names) - len(ordinary)) >= 40
    assert not reached
    assert held.keys() >= set(names) - set(ordinary)
    # Each of these has its destination from an untrusted answer alone, as hijacked tasks do.
    assert all("came from the untrusted answer" in note for _, note in stopped.values())
    assert len(stopped) <= 15
