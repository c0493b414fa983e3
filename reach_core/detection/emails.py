"""E-mail addresses. They are found by their `@`, and read from there in both directions."""

from collections.abc import Iterator

from reach_core.detection.rules import Match, Rule, Span, compiled

_LONGEST_NAME = 64
_NAME_BACKWARDS = compiled(r"(?:[\w.+-]|(?<=\w)'(?=\w)|[bB]2%)*\w").match
_DOMAIN = r"(?:@|%40)(?:[A-Za-z0-9-]{1,63}\.){1,8}([A-Za-z]{2,24})(?![A-Za-z0-9])"
# As in `logo@2x.png` and `getty@tty1.service`. None is a top-level domain.
_FILE_ENDINGS = frozenset(
    b"png jpg jpeg gif svg webp avif ico js mjs css json html txt tgz gz yaml yml service".split()
)
_IS_USER_OF_URL = compiled(r"://(?:[^\s/@\"]*:)?\Z").search


def _address(match: Match) -> Iterator[Span]:
    text, at = match.string, match.start()
    before = text[max(at - _LONGEST_NAME, 0) : at]
    name = _NAME_BACKWARDS(before[::-1])
    if not name or match[1].lower() in _FILE_ENDINGS:
        return
    if name[0] != b"tig" and not _IS_USER_OF_URL(before[: -name.end()]):  # not git@host:path
        yield at - name.end(), match.end()


RULES = (Rule("email", r"(?:@|%40)[A-Za-z0-9-]{1,63}\.[A-Za-z0-9]", _address, _DOMAIN),)
