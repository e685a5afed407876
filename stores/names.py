"""Turns session ids into names that are safe in any file system or database."""

import re
from hashlib import sha256
from urllib.parse import unquote

from turnfold.engine.errors import UsageError

_LONGEST_KEY = 200
_DIGEST_MARK = "~"
# Capitals are escaped because some file systems ignore case. A first character is escaped where
# the name would be hidden, or taken for a command-line option or a Windows device.
_UNSAFE = re.compile(rb"[^a-z0-9._-]|^[.-]|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|\Z)).")


def escape(session: str) -> str:
    """Returns the id, with all but harmless ASCII percent-encoded."""
    if not isinstance(session, str) or not session:
        raise UsageError(f"A session id must be a non-empty string, not {session!r}.")
    raw = session.encode("utf-8", "surrogatepass")
    return _UNSAFE.sub(lambda unsafe: b"%%%02X" % ord(unsafe[0]), raw).decode()


def unescape(name: str) -> str:
    """Returns the id that `escape` turned into `name`."""
    return unquote(name, errors="surrogatepass")


def key_of(session: str) -> str:
    """Returns a unique name: the escaped id or, if that is long, its start and a digest."""
    name = escape(session)
    if len(name) <= _LONGEST_KEY:
        return name
    return name[:40] + _DIGEST_MARK + sha256(name.encode()).hexdigest()


def is_shortened(key: str) -> bool:
    """Returns whether `key` was cut short, so that the full id must be stored beside it."""
    return _DIGEST_MARK in key
