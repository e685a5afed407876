"""Writes errors in the shapes that hosts use in place of their dialect's own."""

from typing import Any

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.testing.dialects.common import Frame, openai_error
from turnfold.testing.faults import Error

_GOOGLE_STATUS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def foreign_body(error: Error) -> Any:
    """Returns the JSON of an error that has a `shape`. The status stands in for a missing code."""
    code = error.status if error.code is None else error.code
    details = openai_error(error)["error"] | {"code": code}
    match error.shape:
        case "google":
            return _google(error)
        case "list":
            return [_google(error)]
        case "object":
            return {"object": "error", **details}
        case "string":
            return {"code": code, "error": error.message}
        case "untyped":
            return {"error": details}
    return details


def foreign_frame(error: Error) -> Frame:
    """Returns the frame that carries such an error inside a stream."""
    data = dump(foreign_body(error))
    if error.shape == "line":
        return Frame(data, field="error")
    return Frame(data, "error" if error.shape == "event" else None)


def _google(error: Error) -> Item:
    status = error.status or 500
    name = error.type or _GOOGLE_STATUS.get(status, "UNKNOWN")
    details: Item = {"code": status, "message": error.message, "status": name}
    if error.retry_after is not None:
        hint = {"@type": "type.googleapis.com/google.rpc.RetryInfo"}
        details["details"] = [hint | {"retryDelay": f"{error.retry_after:g}s"}]
    return {"error": details}
