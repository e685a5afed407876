"""Finds credentials: a known provider's key in the environment, and others in the settings."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from turnfold.transports.endpoint.address import Address
from turnfold.transports.secrets import credentials
from turnfold.transports.secrets.credentials import Credential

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


def key_variable(host: str) -> str | None:
    """Returns the key variable of the provider that owns `host`, if one does."""
    host = host.removesuffix(".")
    return next((name for hosts, name in _HOSTS.items() if fnmatchcase(host, hosts)), None)


def credentials_in(
    address: Address, headers: Iterable[tuple[str, str]] = ()
) -> Iterator[Credential]:
    """Yields the credentials in a URL and in headers."""
    if address.login:
        yield from credentials.in_login(*address.login)
    for parameter in address.query.split("&"):
        name, _, value = parameter.partition("=")
        yield from credentials.in_parameter(name, value)
    for name, value in headers:
        if value and credentials.is_secret_parameter(name):
            yield from credentials.in_header(name, value)
