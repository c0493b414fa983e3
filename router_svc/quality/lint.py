"""What makes a card hard to route to, or its arguments hard to get right."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agent_reach.errors import pointer
from agent_reach.references import REFERRING
from agent_reach.resources import Capability, Examples
from reach_core.enrichment.state import State, state_of
from router_svc.embedding import Embedder, VectorStore
from router_svc.quality.duplicates import cure_for, near_duplicates
from router_svc.quality.guard_lint import flagged
from router_svc.ranking.terms import is_chinese, terms

# About what the model reads of a text, less the card's name.
_MOST_CHARACTERS, _MOST_CHINESE_CHARACTERS = 500, 180
_FEWEST_WORDS, _FEWEST_CHINESE_CHARACTERS = 2, 4
_FILLER = frozenset(
    stem
    for stem, _ in terms(
        """api call capability data description endpoint etc execute function general generic get
        given handle help helper info information item manage method misc miscellaneous operation
        other perform process provide query related request result return run service something
        stuff system task tbd thing todo tool use useful utility various all anything everything
        处理 数据 信息 工具 接口 功能 相关 操作 执行 各种 一些 通用 服务 获取 查询 用于 其他 系统"""
    )
)
_CONSTRAINING = {"enum", "const", *REFERRING, "anyOf", "oneOf", "allOf"}
_CONTENTS = {
    "array": ("items", "prefixItems"),
    "object": ("properties", "patternProperties", "additionalProperties"),
}
_MAX_DEPTH = 8
_ROOT = ("input_schema",)


class Finding(NamedTuple):
    card: int  # its position
    rule: str
    path: str  # a JSON pointer into the card
    message: str
    cure: str


_Fault = tuple[str, str, str, str]


def lint_cards(
    cards: Sequence[Capability],
    embedders: Sequence[Embedder],
    store: VectorStore,
    examples: Sequence[Examples] = (),
) -> list[Finding]:
    """In the order of the cards. Blocking. Without embedders, duplicates are found by words."""
    findings = [Finding(*each) for each in flagged(cards)]
    kept = {(each.env, each.name): each for each in examples}
    newest = {(e.env, e.name): e.major for e in sorted(cards, key=lambda card: card.major)}
    by_env: defaultdict[str, list[int]] = defaultdict(list)
    for position, card in enumerate(cards):
        faults = [*_description(card.description), *_members(card.input_schema or {}, "", _ROOT)]
        # Examples are written for the newest major version.
        if card.enabled and card.major == newest[card.env, card.name]:
            faults += _outdated(card, kept.get((card.env, card.name)))
        findings += [Finding(position, *fault) for fault in faults]
        by_env[card.env].append(position)
    for positions in by_env.values():
        among = [cards[position] for position in positions]
        for later, earlier in near_duplicates(among, embedders, store):
            twin = among[earlier].name
            message = f"It reads almost like {twin}."
            findings.append(
                Finding(positions[later], "near-duplicate", "/description", message, cure_for(twin))
            )
    return sorted(findings, key=lambda finding: finding.card)


def _outdated(card: Capability, kept: Examples | None) -> Iterator[_Fault]:
    if kept and state_of(card, kept) is State.OUTDATED:
        message = "It has changed since a model wrote its examples."
        yield "outdated-examples", "/description", message, "Run `reach enrich` again."


def _description(text: str) -> Iterator[_Fault]:
    chinese = is_chinese(text)
    most = _MOST_CHINESE_CHARACTERS if chinese else _MOST_CHARACTERS
    if len(text) > most:
        yield (
            "long-description",
            "/description",
            f"The description has {len(text):,} characters, and the model reads about {most}.",
            "Keep what it does. Move the rest to `examples`, `not_for` or `result.note`.",
        )
    telling = {stem for stem, _ in terms(text)} - _FILLER
    if chinese:  # count each character once, and not the pairs as well
        telling = {stem for stem in telling if len(stem) == 1 or stem.isascii()}
    if len(telling) < (_FEWEST_CHINESE_CHARACTERS if chinese else _FEWEST_WORDS):
        yield (
            "vague-description",
            "/description",
            f"{text[:80]!r} says too little to tell this card from others.",
            "Say what it acts on and what comes back, in the words that a user would ask with.",
        )


def _members(schema: dict[str, Any], owner: str, path: tuple[str, ...]) -> Iterator[_Fault]:
    properties = schema.get("properties")
    if not isinstance(properties, dict) or len(path) > 2 * _MAX_DEPTH:
        return
    for key, given in properties.items():
        if given is False:  # it is forbidden
            continue
        name, at = f"{owner}{key}", (*path, "properties", key)
        member = given if isinstance(given, dict) else {}
        if lack := _lack(member):
            yield "unconstrained-parameter", pointer(at), f"{name!r} takes {lack[0]}.", lack[1]
        if not (member.get("description") or member.keys() & {"enum", "const", *REFERRING}):
            cure = "Add a `description` with its meaning, its unit or an example."
            yield "undescribed-parameter", pointer(at), f"{name!r} has no description.", cure
        yield from _members(member, f"{name}.", at)
        if isinstance(items := member.get("items"), dict):
            yield from _members(items, f"{name}[].", (*at, "items"))


def _lack(schema: dict[str, Any]) -> tuple[str, str] | None:
    """What an unconstrained parameter accepts, and how to constrain it."""
    if schema.keys() & _CONSTRAINING:
        return None
    if not (types := schema.get("type")):
        return "any value", "Give it a `type` or an `enum`."
    for kind, keywords in _CONTENTS.items():
        if kind in types and all(schema.get(each, True) in (True, {}) for each in keywords):
            return f"any {kind}", f"Say what it holds, with `{keywords[0]}`."
    return None
