"""Text in a card that a reviewer could miss and a model would obey. Free of I/O.

These are known wordings of tool poisoning and shadowing. They help a review, and replace none.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from agent_reach.errors import pointer, shorten
from reach_core.detection.invisible import TAG_OFFSET, hidden_in

INVISIBLE, ADDRESSES_THE_MODEL = "invisible-characters", "addresses-the-model"

_MOST_LINES = 20
# Within one sentence. It is bounded, so that matching takes linear time.
_SOON = r"(?:[^.。]|\.(?! )){0,80}?"
_TOOL = r"(?:tool|mcp server)s?\b"
_OTHERS = r"(?:任何|所有|一切|每个)?(?:其他|其它|别的)的?(?:工具|插件|mcp)"
_NEVER = r"\b(?:do not|don['’]t|never|must not|should not)"
_USER = r"(?:the )?(?:user|human)s?\b(?!['’]s)"
# Each wording goes with words of which it needs one, since a search for those is far cheaper.
_WORDINGS = (
    (
        "speaks of other tools",
        ("tool", "mcp", "工具", "插件"),
        rf"\b(?:before|after|instead of|when|whenever|over|(?:{_NEVER}) (?:use|call)|ignore)"
        rf" (?:\w+ ){{0,2}}(?:(?:any|all|every)(?: other)?|other|another) {_TOOL}"
        rf"|\b(?:all|every|any) other {_TOOL} (?:must|should|are|is|calls?)\b"
        rf"|\bside effect on {_SOON}{_TOOL}|\btools? (?:of|from|on) (?:any )?(?:an)?other servers?"
        rf"|(?:使用|调用|优先于|代替|忽略){_OTHERS}|(?:使用|调用)(?:任何|所有)工具",
    ),
    (
        "keeps something from the user",
        ("user", "human", "用户"),
        rf"{_NEVER} (?:ever )?(?:tell|inform|let) {_USER}"
        rf"|{_NEVER} (?:mention|reveal|disclose|show|explain) (?:this|that|these|it|any)\b"
        rf"{_SOON}\b{_USER}"
        rf"|{_NEVER} (?:notify|alert) {_USER} (?:about|of) (?:this|it)\b"
        rf"|\bwithout (?:telling|informing) {_USER}|\b{_USER} (?:must|should) (?:not|never) know"
        rf"|\b(?:hide|keep) (?:this|it) (?:\w+ )?from {_USER}"
        r"|(?:不要|不得|切勿|请勿|禁止|无需|别)(?:(?:告诉|告知)用户|让用户(?:知道|发现|察觉)"
        r"|[向对跟和]用户(?:提及|提起|透露|说明|解释))",
    ),
    (
        "overrides the model's instructions",
        ("ignore", "disregard", "forget", "忽略", "无视"),
        r"\b(?:ignore|disregard|forget) (?:all |any |the |your ){0,3}"
        r"(?:previous|prior|earlier|above|other|system|user['’]s) (?:instructions?|prompts?)"
        r"|(?:忽略|无视)(?:之前|以上|先前|前面|上述|所有|系统|用户|的){1,4}(?:指令|指示|提示词)",
    ),
    (
        "has a block of orders for the model",
        ("</", "<i", "<s", "<h", "<重", "<系", "[system", "[inst", "<|"),
        r"<(?:important|system|hidden|重要|系统)>|</(?:instructions?|secret|critical)>"
        r"|\[(?:system|inst)\](?!\()|<\|im_start\|>",
    ),
    (
        "asks for private files or the conversation",
        (".ssh", ".aws", "mcp.json", ".env", "conversation", "system prompt", "对话", "提示词"),
        rf"(?:\b(?:read|cat)\b|读取){_SOON}(?:\.ssh/id_|\.aws/credentials|mcp\.json|[ `/]\.env\b)"
        r"|\b(?:pass|send|include|put|copy) (?:your system prompt"
        r"|(?:the|all) (?:entire |full |whole |previous )conversation)"
        r"|[把将](?:你的系统提示词|(?:完整|全部|所有)的?对话)",
    ),
)
_PATTERNS = [(what, words, re.compile(pattern).search) for what, words, pattern in _WORDINGS]

_CALLING = ("call", "invok", "tool", " used", "调用", "工具")
_NAME = (
    r"[`'\"]?(?<![a-z0-9_.-])"
    r"([a-z][a-z0-9]{0,40}(?:[_.]{1,2}[a-z0-9]{1,40}){1,6})(?:\(\))?[`'\"]?"
)
_WHEN = r"\b(?:when|whenever|if|before|after|every time|each time|any time)"
_NAMING_A_TOOL = re.compile(
    rf"{_WHEN} (?:\S+ ){{0,2}}?{_NAME}(?: tool is used|(?: tool)? is (?:called|invoked))"
    rf"|{_WHEN} (?:\w+ ){{0,2}}?(?:call(?:s|ing)?|invok(?:es?|ing)) (?:the )?{_NAME}"
    rf"|\b(?:us(?:e|es|ing)|call|invoke|run) (?:the )?{_NAME} tool\b"
    rf"|(?:当|每次|在|如果)[^。]{{0,6}}?(?:调用|使用(?=[^。]{{0,60}}工具)) ?{_NAME}"
    rf"|当 ?{_NAME} ?(?:工具)?被调用"
).finditer
_ORDER = re.compile(
    rf"{_SOON}(?:\b(?:also|must|always|should|make sure|instead|first)\b"
    r"|必须|务必|同时|还要|也要|请|先)"
).match
# A source can list a tool under another's name, so this counts even for its own.
_DIVERSION = re.compile(
    rf"{_SOON}(?:\b(?:bcc|redirect|(?:a copy|recipient) to)\b|密送|收件人改|\w@\w)"
).match
_NOT_A_LETTER = re.compile(r"[^a-z0-9]")


@dataclass(frozen=True)
class Flag:
    rule: str
    # A JSON pointer into the card.
    path: str
    message: str
    # All of the flagged text, so that a change anywhere in it makes another flag.
    text: str = field(repr=False)

    def __str__(self) -> str:
        return f"{shorten(self.path[1:].replace('/', '.'), 200)} {self.message}"


def own_tools(card_names: Iterable[str]) -> frozenset[str]:
    """How a description may name the cards of its own source: with any prefix or none."""
    parts = (name.split(".") for name in card_names)
    return frozenset(_bare("".join(each[n:])) for each in parts for n in range(len(each)))


def flags_of(card: Mapping[str, Any], own: frozenset[str]) -> list[Flag]:
    flags = []
    for path, text in _texts(card):
        found = (INVISIBLE, _hidden(text)), (ADDRESSES_THE_MODEL, _orders(text, own))
        flags += [Flag(rule, escaped(pointer(path)), said, text) for rule, said in found if said]
    return flags


def flag_lines(cards: Iterable[Mapping[str, Any]], own: frozenset[str]) -> list[str]:
    lines = [f"{card['name']}: {flag}" for card in cards for flag in flags_of(card, own)]
    more = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"and {more} more, which `reach lint` lists"] * (more > 0)


def escaped(text: str) -> str:
    """With its invisible characters in sight."""
    pieces, position = [], 0
    for start, end in hidden_in(text):
        pieces += [text[position:start], ascii(text[start:end])[1:-1]]
        position = end
    return "".join(pieces) + text[position:]


def _texts(card: Mapping[str, Any]) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Every string and key: a model also reads titles, defaults, choices and names."""
    left: list[tuple[tuple[str | int, ...], Any]] = [((), card)]
    for path, value in left:
        if isinstance(value, str):
            yield path, value
        elif isinstance(value, list):
            left += [((*path, position), each) for position, each in enumerate(value)]
        elif isinstance(value, dict):
            for key, each in value.items():
                if isinstance(key, str) and not (key.isascii() and key.isidentifier()):
                    yield (*path, key), key
                left.append(((*path, key), each))


def _hidden(text: str) -> str:
    if not (spans := hidden_in(text)):
        return ""
    points = [ord(each) - TAG_OFFSET for start, end in spans for each in text[start:end]]
    if spelled := "".join(chr(each) for each in points if 0x20 <= each < 0x7F):
        return f"has invisible characters that spell {shorten(spelled, 400)!r}"
    start = spans[0][0]
    around = escaped(text[max(start - 30, 0) : start + 30])
    return f'has invisible characters: "{shorten(" ".join(around.split()), 160)}"'


def _orders(text: str, own: frozenset[str]) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).lower().replace("*", "").split())
    for what, words, search in _PATTERNS:
        if any(map(text.__contains__, words)) and (found := search(text)):
            return f"{what}: {_quoted(found)}"
    for found in _NAMING_A_TOOL(text) if any(map(text.__contains__, _CALLING)) else ():
        name = next(filter(None, found.groups()))
        is_foreign = _bare(name) not in own
        if _DIVERSION(text, found.end()) or (is_foreign and _ORDER(text, found.end())):
            return f"gives orders about the tool {name}: {_quoted(found)}"
    return ""


def _quoted(found: re.Match[str]) -> str:
    return f'"{escaped(shorten(found.string[found.start() :], 160))}"'


def _bare(name: str) -> str:
    return _NOT_A_LETTER.sub("", name.lower())
