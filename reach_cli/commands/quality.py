"""`eval`, `calibrate` and `lint`: how well a catalogue routes, and how to improve it."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_reach.client import BlockingClient
from agent_reach.connection import finish
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.home import cache_folder
from agent_reach.management import document_of
from agent_reach.results import Found
from reach_cli.options import Env, Json
from reach_cli.output import FAILED, Styled, print_json, print_table, say
from reach_cli.remote import connected, list_resources

if TYPE_CHECKING:
    from router_svc.embedding import Embedder, VectorStore
    from router_svc.quality.evaluate import Report

app = typer.Typer()

_MEANINGS = {
    "top1": "the first candidate is right",
    "recall_at_5": "a right card is among the first five",
    "recall_at_15": "a right card is among the first 15",
    "ndcg_at_5": "right cards among the first five, weighted by rank",
    "accepted_correct": "the match is right",
    "wrong_match": "the match is a wrong card, of all queries",
    "out_of_scope_recall": "no match where no card fits",
}


@app.command("eval")
def evaluate_folder(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="Holds queries.jsonl, and cards.jsonl or card files."),
    ],
    threshold: Annotated[
        float | None, typer.Option(metavar="0..1", help="Try this one instead of the default.")
    ] = None,
    env: Env = "",
    as_json: Json = False,
) -> None:
    """Score a catalogue against labelled queries. Needs no server."""
    from router_svc.quality.dataset import read_dataset
    from router_svc.quality.evaluate import score

    if threshold is not None and not 0 <= threshold <= 1:
        raise typer.BadParameter("it must be from 0 to 1, like 0.6", param_hint="--threshold")
    dataset = read_dataset(folder, env=env)
    report = score(dataset, *_models(), threshold=threshold, progress=_progress)
    (print_json(asdict(report)) if as_json else _print_report(report))


@app.command()
def calibrate(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Labelled queries, as in queries.jsonl.")
    ],
    env: Env = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the threshold, but change nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Fit the threshold for "nothing fits" to 10 or more labelled queries, and apply it."""
    from router_svc.quality.calibration import RoutedQuery, choose_threshold, score_threshold
    from router_svc.quality.dataset import check_expected, read_queries
    from router_svc.ranking import DEFAULT_THRESHOLD

    queries = read_queries(file)
    with connected() as client:
        env = _ask(client, queries[0][1].intent, env).env
        names = {document_of(each)["name"] for each in list_resources(client, "Capability", env)}
        check_expected(queries, names, f"the environment {env}")
        samples = [RoutedQuery.of(query, _ask(client, query.intent, env)) for _, query in queries]
        routing = _routing(client, env)
        before = score_threshold(samples, routing.get("threshold", DEFAULT_THRESHOLD))
        after = score_threshold(samples, choose_threshold(samples))
        if not dry_run:
            finish(client.apply([routing | {"threshold": after.threshold}]))
    if as_json:
        outcomes = {"before": asdict(before), "after": asdict(after)}
        print_json({"env": env, "queries": len(samples), **outcomes, "dry_run": dry_run})
        return
    rows = (
        [when, f"{each.threshold:g}", *map(_percent, each.shares)]
        for when, each in (("before", before), ("after", after))
    )
    print_table(["", "THRESHOLD", "ACCEPTED AND RIGHT", "OUT OF SCOPE REFUSED"], rows)
    say(Styled(f"On the {len(samples)} queries that it was fitted to.", "dim"))
    say("Dry run, so nothing was changed." if dry_run else f"Applied to {env}.")


@app.command()
def lint(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH...]", help="Files or folders. Default: the server's cards."),
    ] = None,
    env: Annotated[str, typer.Option("--env", metavar="ENV", help="Only this one's cards.")] = "",
    as_json: Json = False,
) -> None:
    """Find what makes cards unsafe, or hard to route to or to call. Exits 1 on any finding.

    It also suggests labels, which are no findings.
    """
    from agent_reach.resources import Examples, parse_card, parse_resource
    from router_svc.quality.card_files import read_cards
    from router_svc.quality.guard_lint import suggested
    from router_svc.quality.lint import lint_cards

    sources = []
    if paths:
        written = read_cards(paths, env=env)
        cards = [each.card.spec for each in written]
        examples = [each.more.examples for each in written if each.more]
    else:
        with connected() as client:
            stored = list_resources(client, "Capability", env)
            more = [parse_resource(document_of(e)) for e in list_resources(client, "Examples", env)]
            sources = [document_of(each) for each in list_resources(client, "Source", env)]
        cards = [parse_card(document_of(each)) for each in stored]
        examples = [each for each in more if isinstance(each, Examples)]
    if not cards:
        raise ReachError(Reason.NOT_FOUND, "The server has no card. Name files: `reach lint PATH`.")
    findings = [
        {
            "name": cards[each.card].name,
            "env": cards[each.card].env,
            "place": written[each.card].source.place(each.path) if paths else None,
            "rule": each.rule,
            "path": each.path,
            "message": each.message,
            "cure": each.cure,
        }
        for each in lint_cards(cards, *_models(), examples)
    ]
    suggestions = list(suggested(cards, [(each["env"], each["name"]) for each in sources]))
    if as_json:
        print_json({"cards": len(cards), "findings": findings, "suggestions": suggestions})
    else:
        for found in findings:
            subject = f"{found['place'] or found['env']}: {found['name']}: "
            say(subject, Styled(f"{found['rule']}: ", "yellow"), str(found["message"]))
            say(Styled(f"  {found['cure']}", "dim"))
        for each in suggestions:
            say(f"{each['env']}: ", Styled("suggested label: ", "dim"), f"{each['advice']}.")
        say(f"Cards: {len(cards):,}. Findings: {len(findings):,}.")
    if findings:
        raise typer.Exit(FAILED)


def _models() -> tuple[list["Embedder"], "VectorStore"]:
    """The models that a router started here would use."""
    import structlog

    from router_svc.embedding import ModelUnavailable, VectorStore, load_embedders
    from router_svc.settings import NO_MODEL, RouterSettings

    if not structlog.is_configured():  # its default is stdout, which is for the answer
        structlog.configure(logger_factory=lambda *_: structlog.PrintLogger(sys.stderr))
    model = RouterSettings().model
    try:
        embedders = [] if model == NO_MODEL else load_embedders(model, progress=True)
    except ModelUnavailable as error:
        message = f"{error} REACH_ROUTER_MODEL={NO_MODEL} goes by keywords alone."
        raise ReachError(Reason.UNAVAILABLE, message) from None
    return embedders, VectorStore(cache_folder() / "vectors")


def _ask(client: BlockingClient, intent: str, env: str) -> Found:
    found = finish(client.find(intent, env=env, limit=1, calibrating=True))
    if found.router != "semantic":
        raise ReachError(
            Reason.UNAVAILABLE,
            "The router is on keywords, and a threshold holds only for the model. "
            "`reach status` says why; calibrate once it shows `semantic`.",
        )
    return found


def _routing(client: BlockingClient, env: str) -> dict[str, Any]:
    stored = list_resources(client, "Routing", env)
    return document_of(stored[0]) if stored else {"kind": "Routing", "name": "default", "env": env}


def _progress(step: str) -> None:
    say(Styled(step, "dim"), err=True)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _print_report(report: "Report") -> None:
    say(
        f"{report.cards:,} cards, {report.queries:,} queries, {report.router} routing, "
        f"threshold {report.threshold:g}\n"
    )
    rows = [[name, _percent(getattr(report, name)), about] for name, about in _MEANINGS.items()]
    rows.append(["p50_ms", f"{report.p50_ms:.1f}", "median time of a query"])
    print_table(["MEASURE", "VALUE", "MEANING"], rows)
    if report.confusions:
        say()
        confusions = (
            [str(c.count), c.expected or "(none)", c.got or "(none)", shorten(c.example, 100)]
            for c in report.confusions
        )
        print_table(["TIMES", "EXPECTED", "GOT", "FOR EXAMPLE"], confusions)
        say(Styled("Add such intents to one card's `examples`, or the other's `not_for`.", "dim"))
