"""TLS settings, and the contexts made from them."""

import os
import ssl
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from attrs import field, frozen

from turnfold.engine.errors import UsageError
from turnfold.transports.endpoint.address import parse_address

File: TypeAlias = str | os.PathLike[str]

_MUST_VERIFY = (
    "TLS verification cannot be switched off. To trust a private or self-signed certificate, "
    "pass Tls(ca=...); if it is for another name, add server_name=..."
)


@frozen(kw_only=True)
class Tls:
    """The certificate authorities to trust, and the client certificate to present."""

    ca: File | None = None
    """A PEM file, a hashed folder or PEM text, trusted in place of the system's authorities."""
    cert: File | None = field(default=None, repr=False)
    """A PEM file with the client's certificate chain, and its key unless `key` is given."""
    key: File | None = field(default=None, repr=False)
    """A PEM file with the client's private key."""
    password: str | bytes | None = field(default=None, repr=False)
    """Decrypts the private key."""
    server_name: str | None = None
    """The name to ask for and verify, when it is not the URL's host."""
    verify: bool = True
    """Only True is accepted."""

    def __attrs_post_init__(self) -> None:
        if self.verify is not True:
            raise UsageError(_MUST_VERIFY)
        if not all(isinstance(f, str | os.PathLike | None) for f in (self.ca, self.cert, self.key)):
            raise UsageError("Tls takes ca, cert and key as strings or paths.")
        if not isinstance(self.password, str | bytes | None):
            raise UsageError("Tls takes password as a string or bytes.")
        if self.key and not self.cert:
            raise UsageError("Tls(key=...) needs the certificate that goes with it: add cert=...")
        if self.server_name is not None:
            parse_address(f"https://{self.server_name}", ["https"], "https://<server_name>")


def check_tls(tls: object) -> None:
    """Raises for a `tls` setting that is of the wrong kind or would not verify the server."""
    if isinstance(tls, ssl.SSLContext):
        if tls.verify_mode != ssl.CERT_REQUIRED or not tls.check_hostname:
            raise UsageError(_MUST_VERIFY)
    elif tls is False:
        raise UsageError(_MUST_VERIFY)
    elif not isinstance(tls, Tls | None):
        raise UsageError("tls must be a Tls or an ssl.SSLContext.")


def context_for(tls: Tls | ssl.SSLContext | None) -> ssl.SSLContext:
    """Returns the context for a setting. Equal settings share one until their files change."""
    if isinstance(tls, ssl.SSLContext):
        check_tls(tls)  # a context can be changed after the endpoint accepted it
        return tls
    tls = tls or Tls()
    trust = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    return _build(
        tls, tuple(_version(file) for file in (tls.ca, tls.cert, tls.key, *trust) if file)
    )


def _version(file: File) -> object:
    try:
        status = Path(file).stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


@lru_cache(maxsize=32)
def _build(tls: Tls, _file_versions: object) -> ssl.SSLContext:
    problem = "Tls(ca=...) must be a readable PEM file, a folder of them, or PEM text"
    try:
        context = _context_trusting(tls.ca)
        if tls.cert:
            problem = "Tls(cert=..., key=...) must be matching PEM files, with the right password"
            # Without a password OpenSSL would prompt on the terminal.
            context.load_cert_chain(tls.cert, tls.key, tls.password or "")
    except (OSError, ValueError, TypeError) as error:
        detail = getattr(error, "strerror", None) or type(error).__name__
    else:
        return context
    raise UsageError(f"{problem} ({detail}).")


def _context_trusting(ca: File | None) -> ssl.SSLContext:
    if isinstance(ca, str) and "-----BEGIN" in ca:
        # Only comments and a BOM can be outside ASCII, and OpenSSL takes neither as text.
        return ssl.create_default_context(cadata=ca.encode("ascii", "ignore").decode())
    if ca and Path(ca).is_dir():
        return ssl.create_default_context(capath=ca)
    return ssl.create_default_context(cafile=ca)
