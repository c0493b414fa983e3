"""Numbers with a check digit or a fixed structure: cards, Chinese ids, US SSNs and IBANs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from string import ascii_uppercase

from stdnum import iban, luhn, numdb
from stdnum.cn import ric
from stdnum.exceptions import ValidationError
from stdnum.us import ssn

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

# The first four digits of cards of 16: Visa, Mastercard, Mir, JCB, Discover, UnionPay, Maestro.
_ISSUER = (
    r"(?:4\d{3}|5[1-5]\d\d|22[2-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4]|35[2-8]\d|6011|64[4-9]\d"
    r"|6[25]\d\d|5018|5020|5038|5893|6304|6759|676[1-3])"
)
_AMEX, _DINERS = r"3[47]\d\d", r"(?:30[0-5]\d|3[689]\d\d)"
_CARD = (
    rf"\b(?:{_ISSUER}(?:\d{{12}}|(?:[ -]\d{{4}}){{3}}(?:[ -]\d{{3}})?)"
    r"|62\d{14,17}|62\d{4}[ -]\d{13}"
    rf"|{_AMEX}(?:[ -]?\d{{6}}[ -]?\d{{5}}|[ -]\d{{4}}[ -]\d{{4}}[ -]\d{{3}})"
    rf"|{_DINERS}(?:[ -]?\d{{6}}[ -]?\d{{4}}|[ -]\d{{4}}[ -]\d{{4}}[ -]\d\d))\b"
)
# Rare issuers and lengths look like any other id, so they need a label.
_LABELLED_CARD = (
    r"""(?:(?i:card[ _-]?(?:number|num|no)?)|卡号)[\\"':=# 是为]{1,6}([2-69]\d{12,18})\b"""
)
_SAYS_CARD = compiled(r"(?i:card)|卡").search
_AFTER_A_GROUP = compiled(r"(?<=\b\d{4} )(?<!19\d\d |20\d\d )").match

_PROVINCE = r"(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])"
_BIRTH_DATE = r"(?:19\d\d|20[0-3]\d)[ -]?(?:0[1-9]|1[0-2])[0-3]\d"
_CN_ID = rf"\b{_PROVINCE}\d{{4}}[ -]?{_BIRTH_DATE}[ -]?\d{{3}}[\dXx]\b"

_SSN_LABEL = (
    r"(?:(?:\b|_)(?i:ssns?)(?:\b|_|N)|[a-z]S(?:sn|SN)|(?i:social[ _-]?security)"
    r"|社会?(?:安全|保障?)号)"
)
_LOOSE_SSN = r"\d{3}[ .-]?\d\d[ .-]?\d{4}\b"
_NEXT_SSN = next_in_list(_LOOSE_SSN)


def _card(match: Match) -> Iterator[Span]:
    text, (start, end) = match.string, match.span()
    digits = digits_of(match[0])
    is_grouped = len(digits) < end - start
    if not _passes_luhn(digits):
        # The three digits after a space may be the security code.
        if not (text[end - 4] == ord(" ") and len(digits) == 19 and _passes_luhn(digits[:16])):
            return
        end -= 4
    if not stands_alone(text, start, end):
        return
    before = words_before(match)
    is_other = _AFTER_A_GROUP(text, start) if is_grouped else is_called_an_id(before)
    # A list of cards has groups before each but the first.
    if not is_other or _SAYS_CARD(before) or (is_grouped and _follows_a_card(text, start)):
        yield start, end


def _follows_a_card(text: bytes, start: int) -> bool:
    digits = text[max(start - 20, 0) : start].replace(b" ", b"")
    return len(digits) == 16 and digits.isdigit() and _passes_luhn(digits.decode())


def _labelled_card(match: Match) -> Iterator[Span]:
    if _passes_luhn(match[1].decode()) and stands_alone(match.string, *match.span(1)):
        yield match.span(1)


def _passes_luhn(digits: str) -> bool:
    return luhn.checksum(digits) == 0


def _cn_id(match: Match) -> Iterator[Span]:
    # Not `ric.validate`: it refuses people who were born before their county got its code.
    number = digits_of(match[0]).upper()
    if number[-1] == ric.calc_check_digit(number) and stands_alone(match.string, *match.span()):
        try:
            ric.get_birth_date(number)
        except ValidationError:
            return
        yield match.span()


def _ssn(match: Match) -> Iterator[Span]:
    is_alone = stands_alone(match.string, *match.span(1))
    if is_alone and ssn.is_valid(digits_of(match[1])) and not is_called_an_id(words_before(match)):
        yield match.span(1)


def _labelled_ssn(match: Match) -> Iterator[Span]:
    return (each.span(1) for each in listed(match, _NEXT_SSN) if ssn.is_valid(digits_of(each[1])))


def _iban_pattern() -> str:
    """Each country's own length, so that the words after an IBAN are not taken for its end."""
    registry = numdb.get("iban")
    by_length: defaultdict[int, list[str]] = defaultdict(list)
    for country in map("".join, product(ascii_uppercase, repeat=2)):
        if structure := registry.info(country)[0][1].get("bban"):
            by_length[sum(map(int, re.findall(r"\d+", structure)))] += [country, country.lower()]
    each_length = (
        rf"(?:{'|'.join(countries)})\d\d(?:[ -]?[0-9A-Za-z]){{{length}}}"
        for length, countries in by_length.items()
    )
    return rf"\b(?:{'|'.join(each_length)})\b"


def _iban(match: Match) -> Iterator[Span]:
    if iban.is_valid(match[0].decode(), check_country=False):
        yield match.span()


RULES = (
    Rule("cn_id", _CN_ID, _cn_id),
    Rule("card_number", _CARD, _card),
    Rule("card_number", _LABELLED_CARD, _labelled_card),
    Rule("us_ssn", r"\b(\d{3}-\d\d-\d{4}|\d{3} \d\d \d{4})\b", _ssn),
    Rule("us_ssn", rf"{_SSN_LABEL}{GAP}({_LOOSE_SSN})", _labelled_ssn),
    Rule("us_ssn", rf"\b(\d{{9}}) (?:\(|is [a-z]{{2,5}} ){_SSN_LABEL}", _ssn),
    Rule("iban", _iban_pattern(), _iban),
)
