"""An event-sourced session engine for LLM conversations."""
