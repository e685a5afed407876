"""Recognises credentials, by the name that they go under or by their place in a text."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote, unquote_plus

from attrs import field, frozen

# Any hint will do in the name of a header or a URL's parameter.
_PARAMETER = re.compile(
    r"auth|(?<!idempotency.)key|token|secret|passw|credential|cookie|jwt|signature|^(sig|code)$",
    re.IGNORECASE,
)
# Request fields say "key" and "token" for much else, so there the name's last word decides.
_FIELD = re.compile(
    r"(_(api|access|app|auth|private|secret)?key|_o?auth|_pat|_pass|_pwd|_dsn|authorization"
    r"|authentication|bearer|connection_string|cookie|credential|jwt|passphrase|passw(or)?d|secret"
    r"|token)s?(_value|_header|_?\d+)?$"
)
_INNOCENT_FIELD = re.compile(
    r"_(cache|foreign|idempotency|partition|primary|public|routing|sort)_keys?$"
    r"|_(bos|end|eos|pad|sep|start|stop|unk)_token$|(?<!_access)(?<!_api)(?<!_auth)(?<=.)_tokens$"
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")

# A header line, a member of a JSON object, or a token behind its scheme.
_EMBEDDED = re.compile(
    r"""
      \A(?P<header>[\w-]+)(?::\ ?|=)(?!//)(?P<line>(?:\w+\ )?[^\s&;]+)\Z
    | "(?P<member>[\w-]+)":\ ?"(?P<string>[^"]+)"
    | \b(?P<signed>(?:Bearer|Basic)\ (?=[a-zA-Z]*[\d_=])[\w.~+/=-]{8,}|\ABearer\ \S+\Z)
    """,
    re.VERBOSE,
)
_LOGIN = re.compile(r"://([^/\s?#]+)@")
_ASSIGNMENT = re.compile(r"[?&#;]([\w.%\[\]-]+)=")
_ARGUMENT = re.compile(r"""[^&#\s"'<>]+""")
_URL = re.compile(r"\w+://[^/\s]+(?P<path>/[^?#\s]*)\S*")
_RANDOM = re.compile(r"[a-z\d]{16}|[a-f\d]{8}(-[a-f\d]{4}){3}", re.IGNORECASE)


@frozen
class Credential:
    """A value that must not be shown, and the name that it was sent under."""

    value: str = field(repr=False)
    name: str = ""
    certain: bool = True
    """False if only its place is suspect, as with any header of a hosted tool."""

    @property
    def is_dummy(self) -> bool:
        """Whether this is a stand-in, such as "x" or "EMPTY", that any text may hold."""
        plain = self.value.isalpha() or self.value.isdigit()
        return len(self.value) < (8 if plain else 5)

    @property
    def is_distinctive(self) -> bool:
        """Whether no text would hold this by chance."""
        return len(self.value) >= (12 if _has_letters_and_digits(self.value) else 20)


def is_secret_parameter(name: str) -> bool:
    """Returns whether a header or a URL's parameter of this name holds a credential."""
    return bool(_PARAMETER.search(name))


def is_secret_field(name: str) -> bool:
    """Returns whether a request field of this name, at any depth, holds a credential."""
    words = "_" + _WORD_BREAK.sub("_", name).lower()
    return bool(_FIELD.search(words)) and not _INNOCENT_FIELD.search(words)


def in_header(name: str, value: str, *, certain: bool = True) -> Iterator[Credential]:
    """Yields the credentials in a header's value, without a scheme such as "Bearer"."""
    words = value.split()
    if "cookie" in name.lower():
        for cookie in value.split(";"):
            label, _, content = cookie.strip().partition("=")
            yield Credential(content, label) if content else Credential(label, name)
    elif len(words) == 2 and words[0].isalpha() and (certain or words[0] in ("Bearer", "Basic")):
        yield Credential(words[1], words[0])
        if words[0].lower() == "basic":
            with suppress(ValueError):
                user, _, password = b64decode(words[1], validate=True).decode().partition(":")
                yield from in_login(user, password)
    else:
        yield Credential(value.strip(), name, certain)


def in_login(user: str, password: str) -> Iterator[Credential]:
    """Yields a login's password, or the user that serves as one, and its form in Basic."""
    yield Credential(password, user) if password else Credential(user)
    login = f"{user}:{password}".encode(errors="replace")
    yield Credential(b64encode(login).decode(), "Basic")


def in_parameter(name: str, value: str) -> Iterator[Credential]:
    """Yields the value of a URL's parameter, as sent and as read, if it is a credential."""
    if value and is_secret_parameter(name := unquote_plus(name)):
        yield from (Credential(value, name), Credential(unquote_plus(value), name))


def in_text(text: str) -> Iterator[tuple[tuple[int, int], list[Credential]]]:
    """Yields each span of a text that holds credentials: in a URL, a header line or JSON."""
    for match in _EMBEDDED.finditer(text):
        if found := list(_in_match(match)):
            yield match.span(match.lastgroup or 0), found
    for login in _LOGIN.finditer(text):
        user, _, password = login[1].partition(":")
        yield login.span(1), list(in_login(unquote(user), unquote(password)))
    position = 0
    while name := _ASSIGNMENT.search(text, position):
        position = name.end()  # the value of an innocent parameter may be another URL
        if is_secret_parameter(unquote_plus(name[1])) and (
            value := _ARGUMENT.match(text, position)
        ):
            position = value.end()
            yield value.span(), list(in_parameter(name[1], value[0]))
    if url := _URL.fullmatch(text):  # some MCP servers take their key as a part of the path
        for segment in re.compile("[^/]+").finditer(text, *url.span("path")):
            if any(_has_letters_and_digits(run[0]) for run in _RANDOM.finditer(segment[0])):
                yield segment.span(), [Credential(segment[0], certain=False)]


def _in_match(match: re.Match[str]) -> Iterator[Credential]:
    if match["signed"]:
        yield from in_header("Authorization", match["signed"])
    elif is_secret_field(name := match["header"] or match["member"]):
        yield from in_header(name, match["line"] or match["string"])


def _has_letters_and_digits(text: str) -> bool:
    return any(map(str.isalpha, text)) and any(map(str.isdigit, text))
