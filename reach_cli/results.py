"""A result in words. Data goes to stdout, so that it can be piped, and the rest to stderr."""

import shlex
from collections.abc import Iterable

from agent_reach.content import base64_of, is_too_long, summary, text_of
from agent_reach.durations import roughly
from agent_reach.errors import shorten
from agent_reach.results import Candidate, Failure, More, Outcome, Preflight, Result
from reach_cli.output import Styled, print_json, print_table, say, state

Detail = tuple[str, str]


def print_result(result: Result, *, saved: str = "") -> None:
    if not saved and (result.ok or result.data is not None):
        print_json(result.data)
    if result.ok:
        facts = [
            result.entrypoint
            and f"from {result.entrypoint}" + (" (a fallback)" if result.used_fallback else ""),
            result.as_of and f"as of {result.as_of}",
            "cached" if result.cached else "",
            "replayed" if result.replayed else "",
        ]
        say(state(result.outcome), " ", Styled(", ".join(filter(None, facts)), "dim"), err=True)
    elif result.error:
        say(state(result.outcome), f" {result.error.reason}: {result.error.message}", err=True)
    else:
        waiting = f" as call {result.call_id}, waiting for {result.waiting_for}"
        say(state(result.outcome), waiting, err=True)
    details = _advice(result.error) if result.error else []
    details += [
        (f"tried {each.entrypoint}", f"{each.reason}: {each.message}")
        for each in result.attempts
        if each.reason and (result.ok or len(result.attempts) > 1)
    ]
    details += [("warning", each) for each in result.warnings]
    details += result.headers.items()
    details += [("saved", saved)] if saved else _content(result)
    details += _more(result.more) if result.more and not saved else []
    print_details([*details, ("etag", result.etag), ("note", result.note), *_next_steps(result)])


def print_preflight(preflight: Preflight) -> None:
    if preflight.arguments is not None:
        print_json(preflight.arguments)
    if preflight.error:
        verdict = Styled(f"would fail. {preflight.error.reason}: {preflight.error.message}", "red")
    elif preflight.replays:
        verdict = Styled(f"would be answered with call {preflight.replays}.", "green")
    elif preflight.needs_approval:
        verdict = Styled("would be parked for approval.", "yellow")
    else:
        verdict = Styled("would be sent.", "green")
    say("Dry run: this call ", verdict, err=True)
    advice = _advice(preflight.error) if preflight.error else []
    print_details([*advice, *(("warning", each) for each in preflight.warnings)])


def print_candidates(candidates: list[Candidate]) -> None:
    columns: dict[str, list[str | Styled]] = {
        "NAME": [each.name for each in candidates],
        "SCORE": [f"{each.score:.2f}" for each in candidates],
        "EFFECT": [each.effect for each in candidates],
        "HEALTH": [state(each.health) for each in candidates],
        "MISSING": [", ".join(each.missing_arguments) for each in candidates],
        "SUPPLIES": [
            ", ".join(dict.fromkeys(supply["argument"] for supply in each.supplies))
            for each in candidates
        ],
        "ALTERNATIVES": [", ".join(each.alternatives) for each in candidates],
        "BLOCKED": [
            Styled(each.blocked_by, "red") if each.blocked_by else "" for each in candidates
        ],
        "RETRY IN": [roughly(e.retry_after) if e.retry_after else "" for e in candidates],
        "DESCRIPTION": [shorten(each.description, 120) for each in candidates],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    print_table(list(shown), zip(*shown.values(), strict=True))


def print_details(details: Iterable[Detail]) -> None:
    for label, text in details:
        if text:
            say(Styled(f"  {label}: ", "dim"), text, err=True)


def _content(result: Result) -> list[Detail]:
    """Text that `data` repeats is left out."""
    details = []
    for part in result.content:
        if base64_of(part) is not None:
            said = summary(part)
            size = f"{said.get('mimeType', said['type'])}, {said['bytes']:,} bytes"
            details.append(("file", f"{size}; --output FILE saves it"))
        elif is_too_long(part):
            details.append(("cut", "--output FILE saves the whole answer"))
        elif not result.ok and (text := text_of(part)) and result.error:
            details.append(("said", "" if text in result.error.message else shorten(text, 2000)))
    return details


def _more(more: More) -> list[Detail]:
    command = f"reach result {more.handle}"
    select = f" --select {shlex.quote(more.select)}" if more.select else ""
    page = " --select JMESPATH" if more.offset is None else f"{select} --offset {more.offset}"
    return [("to read on", command + page), ("to save it all", f"{command} --output FILE")]


def _advice(failure: Failure) -> list[Detail]:
    untold = [each for each in failure.violations if each.message not in failure.message]
    return [
        *((each.path or "arguments", each.message) for each in untold),
        ("retry after", roughly(failure.retry_after) if failure.retry_after else ""),
        ("alternatives", ", ".join(failure.alternatives)),
        (
            "to repeat it on purpose",
            failure.repeat_key and f"--idempotency-key {failure.repeat_key}",
        ),
        ("connect at", failure.url),
        ("tell the user", failure.fallback_message),
    ]


def _next_steps(result: Result) -> list[Detail]:
    call_id = result.call_id
    if result.outcome is Outcome.UNKNOWN:
        return [
            ("if the provider has it", f"reach resolve {call_id} --applied"),
            ("if it has not", f"reach resolve {call_id} --not-applied"),
        ]
    if result.outcome is not Outcome.PENDING:
        return []
    approving = f"reach approve {call_id}" if result.waiting_for == "approval" else ""
    return [
        ("an approver other than the caller runs", approving),
        ("to follow it", f"reach calls {call_id} --wait"),
        ("to call it off", f"reach deny {call_id}" if result.waiting_for != "answer" else ""),
    ]
