"""Keys and tokens, by their issuer's prefix, their format or their label.

Randomness alone is no sign: hashes, ids and Base64 have as much of it.
"""

from collections.abc import Iterator

from reach_core.detection.rules import Match, Rule, Span, compiled

# A prefix, and how many characters follow it at least.
_ISSUED = {
    r"gh[pousr]_|github_pat_": 30,  # GitHub
    r"gl(?:pat|ptt|rt|dt)-": 20,  # GitLab
    r"sk-": 30,  # OpenAI, Anthropic, DeepSeek, DashScope and others
    r"[sr]k_(?:live|test)_|whsec_": 16,  # Stripe
    r"xox[abeprs]-|xapp-": 20,  # Slack
    r"AIza|GOCSPX-|ya29\.": 28,  # Google
    r"hf_|gsk_|xai-|pplx-|r8_|tvly-": 30,  # Hugging Face, Groq, xAI, Perplexity, Replicate, Tavily
    r"npm_|pypi-AgE|dckr_pat_": 27,  # package registries
    r"shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-": 22,  # Shopify, Square
    r"do[opr]_v1_|hv[sb]\.|glsa_|sbp_": 24,  # DigitalOcean, Vault, Grafana, Supabase
    r"ntn_|lin_api_|ATATT3|PMAK-": 36,  # Notion, Linear, Atlassian, Postman
    r"SG\.[\w-]{22}\.": 40,  # SendGrid
    r"AGE-SECRET-KEY-": 50,
}
# The key ids of AWS, Alibaba Cloud and Tencent Cloud.
_KEY_ID = r"\b(?:A[KS]IA[A-Z2-7]{16}|LTAI[A-Za-z0-9]{12,20}|AKID[A-Za-z0-9]{32})\b"
_PREFIX = rf"\b(?:{'|'.join(_ISSUED)})"
_PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,12}PRIVATE KEY(?: BLOCK)?-----"
_WEBHOOK = (
    r"(?:hooks\.slack\.com/services/|discord\.com/api/webhooks/|/open-apis/bot/v2/hook/"
    r"|/cgi-bin/webhook/send\?key=)"
)
_LABEL = (
    r"(?:(?i:(?:api|access|secret|private|account)[ _-]?key|secret|passw(?:or)?d"
    r"|(?:access|refresh|auth|api|bot|private|session)[ _-]?token)|密码|密钥|令牌)"
    r"""(?:[\\"']{0,2} ?[:=是为]| is ) ?[\\"']{0,2}"""
)
_VALUE = r"""[^\x00-\x20\x7f-\xff"'\\,;&<>(){}\[\]`]"""
_SCHEME = r"\b(?:[Bb]earer|Basic) "
_PLACEHOLDER = compiled(
    r"(?i)x{5}|\*{3}|\.{3}|your|redacted|placeholder|\A\$[A-Z_]+\d?\Z|://"
).search
_WORDS = compiled(r"(?:[A-Za-z][a-z]*+\d{0,4}+[_./:-])+[A-Za-z]?[a-z]*+\d{0,4}+").fullmatch
_LETTER, _DIGIT = compiled("[A-Za-z]").search, compiled("[0-9]").search
_MIXED_CASE = compiled("[a-z][A-Z]{2}").search


def _is_generated(value: bytes) -> bool:
    is_mixed = _LETTER(value) and (_DIGIT(value) or _MIXED_CASE(value))
    return bool(is_mixed) and not (_PLACEHOLDER(value) or _WORDS(value))


def _whole(match: Match) -> Iterator[Span]:
    yield match.span()


def _issued(match: Match) -> Iterator[Span]:
    # A long random key may hold a placeholder's letters by chance.
    if _is_generated(match[1]) or len(set(match[1])) > 32:
        yield match.span()


def _value(match: Match) -> Iterator[Span]:
    value = match[1].rstrip(b".")
    if _is_generated(value) or len(set(value)) > 40:
        yield match.start(1), match.start(1) + len(value)


def _jwt(match: Match) -> Iterator[Span]:
    if match[0].count(b".") >= 2:
        yield match.span()


def _private_key(match: Match) -> Iterator[Span]:
    if len(match[1]) >= 32:
        yield match.span()


def _password_in_url(match: Match) -> Iterator[Span]:
    if not (_PLACEHOLDER(match[1]) or match[1].lower() in (b"password", b"pass", b"secret")):
        yield match.span(1)


RULES = (
    Rule(
        "secret",
        r"\b(?:" + "|".join(rf"(?:{each})[\w-]{{{n}}}" for each, n in _ISSUED.items()) + ")",
        _issued,
        rf"{_PREFIX}([\w-]++(?:\.[\w-]{{16,}}+)*)",
    ),
    Rule("secret", _KEY_ID, _whole),
    Rule("secret", r"\beyJ[\w-]{10}", _jwt, r"\beyJ[\w-]{10,}+(?:\.\.?[\w-]++)*"),
    Rule(
        "secret",
        _PRIVATE_KEY,
        _private_key,
        # One that is cut short ends with its last letter, never inside an escape.
        rf"{_PRIVATE_KEY}((?:[\s\\:,.()]*+-?[\w+/=]++)*)(?:[\s\\]*+-----END [A-Z ]{{1,30}}-----)?",
    ),
    Rule("secret", rf"{_WEBHOOK}[\w/-]{{24}}", _value, rf"{_WEBHOOK}([\w/-]{{24,}}+)"),
    Rule("secret", rf"{_SCHEME}[\w.+/=~-]{{16}}", _value, rf"{_SCHEME}([\w.+/=~-]{{16,}}+)"),
    Rule("secret", rf"{_LABEL}{_VALUE}{{8}}", _value, rf"{_LABEL}({_VALUE}{{8,}}+)"),
    Rule("secret", r'://[\w.%-]{0,32}:([^\s"\\/@<{]{3,64})@', _password_in_url),
)
