"""Results that only stand in for a lost one."""

import re

UNKNOWN_OUTCOME = (
    "error: this tool call was interrupted and its outcome is unknown. "
    "It may or may not have taken effect, so check before repeating it."
)

# Real results replace these, so each pattern must be one that no tool would write.
_PLACEHOLDER = re.compile(
    "|".join(
        [
            re.escape(UNKNOWN_OUTCOME),
            "aborted",  # Codex
            "No result provided",  # pi
            r"\[openclaw\] missing tool result.*",
            "Error: this tool call was not executed, or its result was lost.*",  # turnsafe
            # OpenWorker, and the many that word it their own way.
            r'\{"error": ?"(?=[^"]*interrupted)[^"]*result (is|was) (lost|missing)[^"]*"\}',
        ]
    )
)
_LONGEST = 300


def is_placeholder(content: object) -> bool:
    """Whether a result's content is what this or another repair writes for a lost result."""
    if isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict):
        content = content[0].get("text")
    return (
        isinstance(content, str)
        and len(content) < _LONGEST
        and bool(_PLACEHOLDER.fullmatch(content))
    )
