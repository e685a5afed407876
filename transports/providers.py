"""The hosts that are known to need a key, and the variable that holds each one's."""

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
}

_DOMAINS = {
    ".api.openai.com": OPENAI,  # regional hosts
    ".openai.azure.com": AZURE,
    ".cognitiveservices.azure.com": AZURE,
    ".services.ai.azure.com": AZURE,
}


def key_variable(host: str) -> str | None:
    """Name the environment variable of the provider that owns `host`, if one does."""
    host = host.removesuffix(".")
    by_domain = (variable for domain, variable in _DOMAINS.items() if host.endswith(domain))
    return _HOSTS.get(host) or next(by_domain, None)
