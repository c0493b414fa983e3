"""Phone numbers: international ones, mainland China's, North America's, and labelled ones."""

import re
from collections.abc import Iterator
from functools import cache

from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata

from reach_core.detection.rules import (
    GAP,
    Match,
    Rule,
    Span,
    compiled,
    digits_of,
    is_called_an_id,
    listed,
    next_in_list,
    stands_alone,
    words_before,
)

_INTERNATIONAL = r"\B\+[1-9](?:[ .()-]{0,2}\d){7,16}\b"
_MAINLAND = r"\b(?:(?:00)?86[ -]?)?(1[3-9]\d[ -]?\d{4}[ -]?\d{4})\b"
_AMERICAN = (
    r"(?:\b1[ .-]?)?\([2-9]\d\d\)[ -]?\d{3}[ .-]?\d{4}\b"
    r"|\b(?:1[ .-])?[2-9]\d\d(?:[ -]\d{3}-|\.\d{3}\.| \d{3} )\d{4}\b"
)
_LABEL = (
    r"(?:(?:\b|_)(?i:(?:tele|cell)?phone|mobile|tel|fax|whatsapp|msisdn)"
    r"|[a-z](?:Phone|Mobile|Tel|Fax)|电话|手机|座机|传真|联系方式)"
)
# Straight after a label, any number counts. Further off, only one that North America assigns.
_PLAIN_LABEL = (
    rf"""{_LABEL}[ _-]?(?i:numbers?|num|no|s|号码?)?(?:[\\"':=#.\[{{ 是为]|is|number){{0,10}}"""
)
_ANY_NUMBER = r"[+(]?\d(?:[ .()-]{0,2}\d){6,14}\b"
_NEXT_NUMBER = next_in_list(_ANY_NUMBER)
_NEARBY_WORD = rf"(?:{_LABEL}|\b(?i:call|cell|dial|(?:text|reach) (?:me|us|him|her))\b)"
_BARE_AMERICAN = r"\b1?[2-9]\d\d[2-9]\d{6}\b"
_DATE = compiled(r"(?:19|20)\d\d[.-]\d\d?[.-]\d|\d\d?[.-]\d\d?[.-](?:19|20)\d\d\b").match
_FRACTION = compiled(r"\+?\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}").fullmatch
# Such as `phone_verified_at`, but not `phone_home`.
_OTHER_FIELD = compiled(r'(?i)(?:_at|time|date|count|size|total|views|users)\\?":').search
_IN_A_PATH = compiled(r"(?<=[A-Za-z]/)").match
_LAST_GROUP = compiled(r"[ .()-]+\d+\Z").search


@cache
def _numbering_plan(country_code: int) -> re.Pattern[str]:
    """The library's own patterns. Its `parse` and `is_valid_number` would take far longer."""
    plans = (
        PhoneMetadata.metadata_for_region_or_calling_code(country_code, region)
        for region in COUNTRY_CODE_TO_REGION_CODE[country_code]
    )
    uses = (
        use
        for plan in filter(None, plans)
        for use in (plan.mobile, plan.fixed_line, plan.toll_free, plan.voip, plan.uan)
    )
    patterns = dict.fromkeys(use.national_number_pattern for use in uses if use)
    return re.compile("|".join(filter(None, patterns)) or "(?!)")


def _is_assigned(country_code: int, digits: str) -> bool:
    return _numbering_plan(country_code).fullmatch(digits) is not None


def _is_international(digits: str) -> bool:
    if digits.startswith("1"):
        return len(digits) == 11 and digits[1] >= "2"
    for length in (1, 2, 3):
        if (code := int(digits[:length])) in COUNTRY_CODE_TO_REGION_CODE:
            national = digits[length:]
            return _is_assigned(code, national) or _is_assigned(code, national.removeprefix("0"))
    return False


def _international(match: Match) -> Iterator[Span]:
    number = match[0]
    # `+1.4155552671` is a phone number in WHOIS, but `+4930123.45` is an amount.
    if _FRACTION(number) and not (number.index(b".") <= 4 and len(number) > 12):
        return
    # Another number may follow it.
    while not _is_international(digits_of(number)):
        if not (last := _LAST_GROUP(number)) or last.start() < 9:
            return
        number = number[: last.start()]
    yield match.start(), match.start() + len(number)


def _mainland(match: Match) -> Iterator[Span]:
    text, (start, end) = match.string, match.span()
    if match[0].isdigit():
        before = words_before(match)
        # As a JSON number it is a size or an amount, unless the rule for labels says otherwise.
        if before.endswith((b'":', b'":[')) or _IN_A_PATH(text, start) or is_called_an_id(before):
            return
        if text[start - 1 : start] in b",[" and text[end : end + 1] in b",]":
            # In JSON's lists its neighbours are numbers too. In a row of CSV they seldom all are.
            around = text[max(start - 16, 0) : end + 16]
            if b"[" in around or b"]" in around or not around.strip(b"0123456789,"):
                return
    if stands_alone(text, start, end) and _is_assigned(86, digits_of(match[1])):
        yield start, end


def _american(match: Match) -> Iterator[Span]:
    if not stands_alone(match.string, *match.span()) or is_called_an_id(words_before(match)):
        return
    # With spaces alone it could be three numbers.
    if not match[0].replace(b" ", b"").isdigit() or _is_assigned(1, digits_of(match[0])[-10:]):
        yield match.span()


def _labelled(match: Match) -> Iterator[Span]:
    for each in listed(match, _NEXT_NUMBER):
        if not (_DATE(each[1]) or _FRACTION(each[1])) and len(set(digits_of(each[1]))) > 1:
            yield each.span(1)


def _near_a_word(match: Match) -> Iterator[Span]:
    words = match.string[match.start() : match.start(1)]
    if not (_OTHER_FIELD(words) or is_called_an_id(words)):
        yield from _assigned_in_america(match)


def _assigned_in_america(match: Match) -> Iterator[Span]:
    if stands_alone(match.string, *match.span(1)) and _is_assigned(1, match[1][-10:].decode()):
        yield match.span(1)


RULES = (
    Rule("phone", _INTERNATIONAL, _international),
    Rule("phone", _MAINLAND, _mainland),
    Rule("phone", _AMERICAN, _american),
    Rule("phone", rf"{_PLAIN_LABEL}({_ANY_NUMBER})", _labelled),
    Rule("phone", rf"{_NEARBY_WORD}{GAP}({_BARE_AMERICAN})", _near_a_word),
    Rule("phone", rf"({_BARE_AMERICAN}) (?:\(|is [a-z]{{2,5}} ){_LABEL}", _assigned_in_america),
)
