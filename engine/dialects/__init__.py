"""What differs between providers' APIs."""

from turnfold.engine.dialects.registry import WIRES as DIALECTS

__all__ = ["DIALECTS"]
