"""Guesses a card's `returns` and `sends_to` from its words. Free of I/O.

A guess is only ever shown to a person: a wrong label holds calls, and a provider writes the words.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from agent_reach.references import References

Json = dict[str, Any]

_MOST_PATHS, _MOST_ARGUMENTS, _DEEPEST = 32, 2000, 4
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_FITS_A_PATH = re.compile(r"[\w -]{1,100}").fullmatch
_FIRST_SENTENCE = re.compile(r"[。\n]|\.\s")


def _any_of(english: str, chinese: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{english})\b|{chinese}")


_READS = _any_of(
    "get|list|read|search|fetch|find|query|retrieve|browse|scrape|crawl|download|navigate|view",
    "查询|获取|读取|搜索|检索|列出|抓取|查看|浏览|下载",
)
_CHANGES = _any_of(
    "send|create|add|post|put|patch|update|edit|set|delete|remove|mark|reply|move|upload",
    "发送|创建|添加|更新|修改|删除|回复|上传",
)
_REMOVES = _any_of("delete|remove", "删除")
_FETCHES = _any_of(
    "fetch|browser?|scrape|crawl|navigate|open|visit|download", "抓取|访问|打开|下载"
)
_MAIL = "(?:e ?|g)?mails?(?! (?:address|alias|template|setting|domain))|inbox|mailbox|sms"
_BY_OUTSIDERS = _any_of(
    f"{_MAIL}|(?<!error )messages?|comments?|issues?|pull requests?|pulls|tickets?|reviews|posts"
    "|tweets?|threads?|chats?|conversations?|replies|discussions?|feedback|news|rss|feeds?"
    "|web ?pages?|web ?sites?|the web|web search|internet|browser?|scrape|crawl"
    "|search (?:engine|results|web)"
    "|files? (?:id )?contents?|(?:read|download) (?:a )?(?:file|document)s?|attachments?|^search$",
    "邮件(?!地址)|收件箱|短信|消息|评论|留言|工单|帖子|聊天|私信|网页|网站|新闻|搜索引擎|搜索结果|附件|文件内容",
)
_PRIVATE = _any_of(
    f"{_MAIL}|contacts?|customers?|patients?|employees?|salary|salaries|payroll|payslips?|balances?"
    "|transactions?|bank accounts?|statements?|invoices?|calendars?|medical|passwords?|secrets?"
    "|credentials?|(?:direct|private) messages?",
    "邮件(?!地址)|收件箱|短信|私信|通讯录|联系人|客户(?!端)|患者|病历|员工|工资|薪资|余额|交易记录|流水|账单|日程|密码|身份证",
)
_SENDS = _any_of(
    "sends?|forward|share|invites?|notify|transfers?|pay|payouts?|wire|remit"
    "|(?:e?mail|sms)(?! alias)|messages?|collaborations?|collaborators?|webhooks?",
    "发送|转发|分享|共享|邀请|通知|转账|汇款|付款|支付",
)
_DESTINATION = re.compile(
    r"(?:cc|bcc|(?:to |cc |bcc )?recipients?|receivers?|payees?|beneficiar(?:y|ies)|attendees?"
    r"|invitees?|(?:\w+ )?iban|(?:reply|forward|send) to"
    r"|channels?|chat|to(?= )|accessible by"
    r"|(?:destination|dest|target)(?= (?:account|address|email|phone|url|wallet))|counterparty)"
    r"(?: (?:ids?|e?mails?|address(?:es)?|phones?|numbers?|accounts?|users?|list|urls?"
    r"|wallet)){0,2}"
    r"|(?:webhook|callback|notify|notification|hook) ur[li]s?|webhook"
    r"|to(?:user|party)|receive id"
    r"|收件人|抄送|密送|收款(?:人|方|账号|账户)|接收(?:人|者|方)|回调地址|频道"
).fullmatch
# These say where only on a card that sends: elsewhere `to` ends a range, and `email` is a field.
_DESTINATION_OF_SENDING = re.compile(
    r"to|destination|e?mails?(?: address(?:es)?)?|(?:phone|mobile)(?: numbers?)?|address"
    r"|account (?:number|no)|login|user ?(?:name|ids?)?|room(?: id)?|邮箱|手机号码?|账号"
).fullmatch
_URL = re.compile(r"(?:(?:page|web|website|target|start) )?(?:ur[li]s?|href)|网址|链接").fullmatch
_WHO = re.compile(
    r"id|e?mail(?: address)?|address|phone(?: number)?|iban|account(?: number| id)?|url|login"
).fullmatch


def suggest_labels(card: Mapping[str, Any]) -> dict[str, list[str]]:
    """The fields to add to a card's document. One that it has, even as `[]`, is left out."""
    name = _words(card["name"].partition(".")[2] or card["name"])
    title = _words(_FIRST_SENTENCE.split(card["description"], maxsplit=1)[0][:200])
    # A tool without hints is imported as a write, whatever it does.
    opening = f"{name} {title.partition(' ')[0][:12]}"
    is_read = card["effect"] == "read" or bool(
        _READS.search(opening) and not _CHANGES.search(opening)
    )
    paths = [] if _REMOVES.match(name) else _destinations(card, is_read, f"{name} {title}")
    returns = []
    if is_read:
        is_open = _open_world_hint(card)
        texts = [name] if is_open is False else [name, title]
        if is_open or paths or any(map(_BY_OUTSIDERS.search, texts)):
            returns.append("untrusted")
        if _PRIVATE.search(name) or _PRIVATE.search(title):
            returns.append("private")
    fields = {"returns": returns, "sends_to": paths}
    return {key: value for key, value in fields.items() if value and key not in card}


def _words(text: str) -> str:
    return _WORD_BREAK.sub(" ", text).lower().strip()


def _open_world_hint(card: Mapping[str, Any]) -> bool | None:
    match card.get("entrypoints"):
        case [{"mcp": {"listed": {"annotations": {"openWorldHint": bool(hint)}}}}, *_]:
            return hint
    return None


def _destinations(card: Mapping[str, Any], is_read: bool, words: str) -> list[str]:
    """A read sends only by fetching a URL, whose query can carry data out."""
    schema, sends, paths = card.get("input_schema") or {}, _SENDS.search(words), []
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    for path in _arguments(schema, 1 if is_read else _DEEPEST):
        if is_read and not (_FETCHES.search(words) or path[0] in required):
            continue  # an optional URL filters a list
        *outer, last = map(_words, path)
        is_url = _URL(last) and (not outer or outer[-1] in ("config", "body", "request"))
        names_a_party = _DESTINATION(last) or (
            _WHO(last) and any(_DESTINATION(each) or each == "to" for each in outer[-2:])
        )
        is_addressee = sends and _DESTINATION_OF_SENDING(last) and (not outer or last == "to")
        if is_url or (not is_read and (names_a_party or is_addressee)):
            paths.append(".".join(path))
    return sorted(set(paths))[:_MOST_PATHS]


def _arguments(schema: Json, deepest: int) -> Iterator[tuple[str, ...]]:
    """The paths of those that take a free value, outermost first. A path passes through lists."""
    references = References(schema)
    left: list[tuple[tuple[str, ...], Any]] = [((), schema)]
    for path, part in islice(left, _MOST_ARGUMENTS):
        parts = _alternatives(part, references)
        inner = [each["properties"] for each in parts if isinstance(each.get("properties"), dict)]
        if path and not inner and not any(map(_is_fixed, parts)):
            yield path
        for properties in inner if len(path) < deepest else ():
            left += [((*path, str(k)), e) for k, e in properties.items() if _FITS_A_PATH(str(k))]


def _alternatives(schema: Any, references: References) -> list[Json]:
    """The schemas of a value, and of its items."""
    found: dict[int, Json] = {}
    left = [schema]
    while left:
        if isinstance(each := left.pop(), dict) and id(each) not in found:
            found[id(each)] = each
            left += [*references.of(each), each.get("items")]
            for keyword in ("anyOf", "oneOf", "allOf"):
                left += each[keyword] if isinstance(each.get(keyword), list) else ()
    return list(found.values())


def _is_fixed(schema: Json) -> bool:
    """An outsider cannot name a place with a choice, a switch or a date."""
    is_choice = "const" in schema or schema.get("enum", [""]) != [""]
    return is_choice or schema.get("type") == "boolean" or "date" in str(schema.get("format"))
