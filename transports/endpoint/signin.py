"""Gets the current key, and the headers that carry it, before each dial."""

import inspect
from contextlib import suppress

from turnfold.engine.close import Close
from turnfold.engine.errors import UsageError
from turnfold.transports.endpoint import Endpoint
from turnfold.transports.endpoint.headers import check_value, request_headers
from turnfold.transports.endpoint.keys import credentials_in
from turnfold.transports.protocol import LinkClosed
from turnfold.transports.secrets import Redactor
from turnfold.transports.tasks import call_maybe_async


async def sign_in(endpoint: Endpoint) -> tuple[dict[str, str], Redactor]:
    """Returns the headers for one dial, and a redactor for the credentials that it uses."""
    headers = request_headers(endpoint, await _current_key(endpoint))
    credentials = list(credentials_in(endpoint.address, headers.items()))
    if endpoint.proxy_address:
        credentials += credentials_in(endpoint.proxy_address)
    return headers, Redactor(credentials)


async def _current_key(endpoint: Endpoint) -> str | None:
    if not callable(endpoint.key):
        return endpoint.key
    try:
        key = await call_maybe_async(endpoint.key)
        fetched = await key if inspect.isawaitable(key) else key
    except Exception as error:
        # Its message may quote secrets that no redactor knows of.
        reason = f"the api_key callable raised {type(error).__name__}"
    else:
        with suppress(UsageError):
            if checked := check_value(fetched, "api_key"):
                return checked
        reason = "the api_key callable must return one line of printable ASCII"
    raise LinkClosed(Close(reason=reason, cause="local"))
