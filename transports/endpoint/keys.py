"""Finds credentials: a known provider's key in the environment, and others in the settings."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from urllib.parse import unquote_plus

from turnfold.transports.endpoint.address import Address

OPENAI = "OPENAI_API_KEY"
ANTHROPIC = "ANTHROPIC_API_KEY"
AZURE = "AZURE_OPENAI_API_KEY"

_HOSTS = {
    "api.openai.com": OPENAI,
    "api.anthropic.com": ANTHROPIC,
    "api.x.ai": "XAI_API_KEY",
    "api.deepseek.com": "DEEPSEEK_API_KEY",
    "api.groq.com": "GROQ_API_KEY",
    "api.mistral.ai": "MISTRAL_API_KEY",
    "ai-gateway.vercel.sh": "AI_GATEWAY_API_KEY",
    "generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
    "*.api.openai.com": OPENAI,  # regional hosts
    "*.openai.azure.com": AZURE,
    "*.cognitiveservices.azure.com": AZURE,
    "*.services.ai.azure.com": AZURE,
}

_CREDENTIAL_NAME = re.compile(
    r"auth|(?<!idempotency.)key|token|secret|passw|credential|cookie|jwt|signature|^(sig|code)$",
    re.IGNORECASE,
)


def key_variable(host: str) -> str | None:
    """Returns the key variable of the provider that owns `host`, if one does."""
    host = host.removesuffix(".")
    return next((name for hosts, name in _HOSTS.items() if fnmatchcase(host, hosts)), None)


def credentials_in(address: Address, headers: Iterable[tuple[str, str]] = ()) -> Iterator[str]:
    """Yields the credentials in a URL and in headers, in each form that they are sent in."""
    if address.login and address.basic_auth:
        user, password = address.login
        yield from (password or user, address.basic_auth.removeprefix("Basic "))
    for parameter in address.query.split("&"):
        name, _, value = parameter.partition("=")
        if value and _CREDENTIAL_NAME.search(unquote_plus(name)):
            yield from (value, unquote_plus(value))
    for name, value in headers:
        if value and _CREDENTIAL_NAME.search(name):
            if name.lower() == "cookie":
                yield from (cookie.split("=", 1)[-1] for cookie in value.split(";"))
            else:
                yield value.split(maxsplit=1)[-1]  # without a scheme such as "Bearer"
