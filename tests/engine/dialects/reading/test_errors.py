import pytest
from attrs import evolve

from turnfold.engine import Close
from turnfold.engine.dialects.reading.errors import close_details, error_details
from turnfold.engine.policy.recovery.remedies import is_rejection, refuses_socket, remedy_for
from turnfold.engine.results import Failure

FIELDS = {"message": "No.", "code": "c", "param": "p"}
READ = Failure("No.", code="c", param="p")
SILENT = "the provider reported an error without a message"
NOON = 1_000_000_000  # Sun, 09 Sep 2001 01:46:40 GMT


@pytest.mark.parametrize(
    ("frame", "failure"),
    [
        ({"type": "error", **FIELDS}, READ),
        ({"type": "error", "error": FIELDS}, READ),
        ({"status": 400, "error": {"type": "t", **FIELDS}}, evolve(READ, status=400, type="t")),
        ({"status_code": 429, **FIELDS}, evolve(READ, status=429)),
        (
            {"code": "outer", "error": {"code": None, "message": "No."}},
            Failure("No.", code="outer"),
        ),
        ({"error": {"code": 502, "message": "No."}}, Failure("No.", status=502)),
        ({"type": "t", **FIELDS}, evolve(READ, type="t")),
        ({"status": 400, "error": {"status": "INVALID", **FIELDS}}, evolve(READ, status=400)),
        ({"error": {"code": "503", "message": "No."}}, Failure("No.", status=503)),
        ({"error": {"code": 1301, "message": "No."}}, Failure("No.", code="1301")),
        ({"error": {"status": "ABORTED", "message": "No."}}, Failure("No.", type="ABORTED")),
        ({"errors": [FIELDS]}, READ),
        ({"detail": "No."}, Failure("No.")),
        ({"error": "No."}, Failure("No.")),
        ({"status": True, "message": 5, "code": "", "param": []}, Failure(SILENT)),
        ({}, Failure(SILENT)),
    ],
)
def test_every_shape_of_error_is_read(frame, failure):
    assert error_details(frame) == failure


@pytest.mark.parametrize(
    ("frame", "seconds"),
    [
        ({"headers": {"Retry-After-Ms": 1500, "retry-after": "9"}}, 1.5),
        ({"error": {"headers": {"retry-after": "9"}}, "headers": {"retry-after": "2"}}, 9),
        ({"headers": {"retry-after": "Sun, 09 Sep 2001 01:47:00 GMT"}}, 20),
        ({"headers": {"retry-after": "Sun, 09 Sep 2001 01:00:00 GMT"}}, 0),
        ({"headers": {"retry-after": "soon"}, "retry_after": 4}, 4),
        ({"headers": {"retry-after": "inf"}, "retry_after": None}, None),
        ({"headers": ["retry-after"], "retry_after": 10**400}, None),
        ({"error": {"resets_in_seconds": 30, "resets_at": NOON + 60}}, 30),
        ({"error": {"resets_at": NOON + 60}}, 60),
        ({"message": "Please try again in 1.25s."}, 1.25),
        ({"message": "Try Again In 20MS"}, 0.02),
        ({"message": "try again in 1h2m3s"}, 3723),
        ({"message": "Please retry in 59.8s.", "details": [{"retryDelay": "59s"}]}, 59.8),
        ({"error": {"details": [{"@type": "Help"}, {"retryDelay": "7s"}]}}, 7),
        ({"message": "Retry after 20 milliseconds"}, 0.02),
        ({"message": "try again in 1.2.3s"}, None),
    ],
)
def test_the_wait_is_read_wherever_it_is_given(frame, seconds):
    assert error_details(frame, NOON).retry_after == seconds


@pytest.mark.parametrize(("header", "read"), [("true", True), ("false", False), ("maybe", None)])
def test_the_should_retry_header(header, read):
    assert error_details({"headers": {"X-Should-Retry": header}}).should_retry is read


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("peer", "the connection closed with code 1006"),
        ("network", "the connection failed"),
        ("certificate", "TLS verification failed; for a private CA pass tls=Tls(ca=...)"),
        ("pong_timeout", "the server did not answer a ping within pong_timeout"),
        ("frame_too_large", "the server sent a frame above max_frame_size"),
        ("local", "the request could not be made"),
    ],
)
def test_a_close_names_its_cause(cause, message):
    close = Close(cause=cause)
    assert close_details(close, 0) == Failure(message, "connection", close=close)
    assert close_details(evolve(close, reason="why"), 0).message == f"{message}: why"


def test_a_refusal_keeps_its_status_code_and_reset_time():
    body = '{"error": {"message": "No.", "code": "c", "param": "p", "resets_at": 70}}'
    close = Close(status=429, body=body, hints=(("x-should-retry", "false"),))
    expected = evolve(READ, status=429, retry_after=60, should_retry=False, close=close)
    assert close_details(close, 10) == expected


@pytest.mark.parametrize(
    ("body", "reason", "message"),
    [
        ("<h1>Bad\n  gateway</h1>", "Bad Gateway", "<h1>Bad gateway</h1>"),
        ("[1]", "", "[1]"),
        ('{"message": "No."}', "", "No."),
        ('{"message": null}', "", '{"message": null}'),
        ("x" * 1000, "", "x" * 300),
        (" ", "Bad Gateway", "Bad Gateway"),
        ("", "", "the server refused"),
    ],
)
def test_a_refusal_that_is_not_an_error_object_is_quoted(body, reason, message):
    assert close_details(Close(status=502, body=body, reason=reason), 0).message == message


def test_a_failure_prints_what_is_known():
    assert str(Failure("No.")) == "No."
    assert str(Failure("No.", type="t", retry_after=0.0)) == "No. (t, retry after 0 s)"
    assert str(Failure("No.", status=429, type="t", code="c")) == "No. (status 429, c)"


@pytest.mark.parametrize(
    ("remedy", "status", "names"),
    [
        ("give_up", 429, "insufficient_quota billing_hard_limit_reached credit_balance_exhausted"),
        ("give_up", 429, "project_spend_limit_exceeded organization_usage_limit_exceeded"),
        ("give_up", 429, "usage_limit_reached context_length_exceeded"),
        ("give_up", None, "invalid_api_key model_not_found content_filter quota_exhausted"),
        ("give_up", None, "BadRequestError INVALID_ARGUMENT mcp_server_not_found"),
        ("give_up", 400, "not_a_server_error"),
        ("back_off", None, "no_capacity too_many_requests ThrottlingException never_heard_of"),
        ("back_off", 400, "tool_use_failed"),
        ("resend", 400, "previous_response_not_found"),
        ("rotate", 400, "websocket_connection_limit_reached websocket_stream_limit_reached"),
        ("drop_reasoning", 400, "invalid_encrypted_content"),
        ("back_off", 400, "rate_limit_exceeded slow_down server_is_overloaded server_error"),
        ("back_off", None, "conversation_locked overloaded_error api_error rate_limit_error"),
    ],
)
def test_a_code_or_a_type_outranks_the_status(remedy, status, names):
    for name in names.split():
        assert remedy_for(Failure("No.", status=status, code=name)) == remedy
        assert remedy_for(Failure("No.", status=status, type=name)) == remedy


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        ("Invalid `previous_response_id`.", "resend"),
        ("Not found. Items are not persisted when `store` is false.", "drop_reasoning"),
        ("messages.1: Invalid `signature` in `thinking` block", "drop_reasoning"),
        ("`thinking` blocks in the latest message cannot be modified", "drop_reasoning"),
        ("No tool output found for function call c1.", "repair"),
        ("The following tool_call_ids did not have response messages: c1", "repair"),
        ("ids were found without `tool_result` blocks immediately after", "repair"),
        ("Unknown parameter.", "give_up"),
    ],
)
def test_an_error_without_a_code_is_known_by_its_words(message, remedy):
    assert remedy_for(Failure(message, status=400, type="invalid_request_error")) == remedy


@pytest.mark.parametrize(
    ("remedy", "statuses"),
    [
        ("back_off", [None, 408, 409, 429, 500, 503, 529]),
        ("refresh_key", [401]),
        ("give_up", [400, 402, 403, 404, 426, 499]),
    ],
)
def test_the_status_decides_when_nothing_else_does(remedy, statuses):
    assert {remedy_for(Failure("No.", status=status)) for status in statuses} == {remedy}


@pytest.mark.parametrize(
    "message", ["API key not valid.", "Please pass a valid API key", "Incorrect API key provided"]
)
def test_a_bad_key_is_known_in_a_400(message):
    body = f'[{{"error": {{"code": 400, "message": "{message}", "status": "INVALID_ARGUMENT"}}}}]'
    failure = close_details(Close(status=400, body=body), 0)
    assert (failure.message, remedy_for(failure)) == (message, "refresh_key")
    assert not is_rejection(failure)
    quoting = evolve(failure, message=f"This text in your request is not allowed: {message}")
    assert is_rejection(quoting)


def test_only_an_error_that_blames_nobody_may_be_the_historys_fault_after_its_retries():
    assert is_rejection(Failure("No.", "retries", code="E_4711"))
    assert not is_rejection(Failure("No.", "retries", code="no_capacity"))


def test_the_providers_own_advice_outranks_the_tables():
    assert remedy_for(Failure("No.", status=400, should_retry=True)) == "back_off"
    assert remedy_for(Failure("No.", code="server_error", should_retry=False)) == "give_up"


@pytest.mark.parametrize(
    ("remedy", "closes"),
    [
        ("back_off", [Close(code) for code in (1000, 1001, 1005, 1006, 1011, 1012, 1013, 1015)]),
        ("back_off", [Close(cause="network"), Close(cause="pong_timeout")]),
        ("give_up", [Close(1002), Close(1008), Close(4000)]),
        ("give_up", [Close(cause=cause) for cause in ("certificate", "frame_too_large", "local")]),
        ("use_http", [Close(1009)]),
    ],
)
def test_closes(remedy, closes):
    assert {remedy_for(close_details(close, 0)) for close in closes} == {remedy}


def test_a_timeout_is_retried():
    assert remedy_for(Failure("late", "connection", code="any")) == "back_off"


def test_only_some_refusals_may_concern_the_socket_alone():
    statuses = (None, 401, 403, 404, 426, 429, 503)
    assert [s for s in statuses if refuses_socket(Close(status=s))] == [403, 404, 426]
