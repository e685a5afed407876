import json
from zlib import crc32

import pytest
from attrs import evolve

from support.play import GO, THOUGHT, asked, call, calling, completed, delta, error, user
from turnfold.engine import FORMAT, State, decode, encode, events, fold
from turnfold.engine.checksum import seal
from turnfold.engine.errors import FormatTooNew, LogDamaged
from turnfold.engine.history.jsontext import MAX_DEPTH
from turnfold.engine.log.codec import Cursor, decode_log, to_data
from turnfold.engine.log.snapshots import freeze, thaw

OPENED = events.Opened(2, seq=1, at=1.5)
ALTERED = "its checksum does not match: it was cut off or altered"


def eventful():
    play = (
        calling("slow", "gated")
        .say("caf\udce9\n")
        .wait()
        .take(events.Forked("f", "s"))
        .say()
        .open()
    )
    return play.hear(delta("a"), error("server_error")).wait().drop(status=503, body="Busy")


def test_a_record_is_one_line_of_json_that_ends_in_its_checksum():
    body = '{"seq":1,"at":1.5,"type":"Opened","attempt":2'
    assert encode(OPENED) == f'{body},"crc":"{crc32(body.encode()):08x}"}}'


def test_events_come_back_equal():
    log = eventful().log
    assert list(decode_log(map(encode, log), "s")) == log
    assert list(map(Cursor("s", 3, 3).decode, map(encode, log[3:]))) == log[3:]


@pytest.mark.parametrize("at", [300, 0.0, 1e-07, 1798892997.351179, 1e22, -1.5])
@pytest.mark.parametrize("frames", [(), ("",), ('{"a":"\\"}', "caf\udce9\n", '"],"crc":"0"}')])
def test_frames_come_back_equal_however_their_record_is_laid_out(at, frames):
    event = events.Received(3, frames, seq=12, at=at)
    spaced = json.dumps(to_data(event), sort_keys=True)
    longer = json.dumps({**to_data(event), "more": 1}, separators=(",", ":"))
    assert list(map(decode, [encode(event), seal(spaced), seal(longer)])) == [event] * 3
    assert encode(decode(encode(event))) == encode(event)


def test_input_at_the_nesting_limit_can_be_read_back():
    event = events.InputAdded((user(json.loads("[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1))),))
    assert decode(encode(event)) == event


@pytest.mark.parametrize(
    "record", [encode(OPENED)[:-1], encode(OPENED).replace(":2", ":3"), "", "[]", "\udce9" * 30]
)
def test_damage_never_passes_for_data(record):
    with pytest.raises(LogDamaged, match=f"^{ALTERED}$"):
        decode(record)


@pytest.mark.parametrize(
    "body",
    [
        *('{"type":"Novel"}', '{"type":"Opened"}', '{"type":"Event"}', "{}", "x}"),
        '{"type":"Woke"}{"more":1}',
        '{"type":"Woke","deep":' + "[" * 300 + "]" * 300 + "}",
        '{"seq":1,"at":NaN,"type":"Received","attempt":1,"frames":[]}',
        '{"seq":1,"at":1,"type":"Received","attempt":"x","frames":[]}',
        '{"seq":1,"at":1,"type":"Received","attempt":1}',
        '{"seq":1,"at":1.,"type":"Received","attempt":1,"frames":[]}',
        '{"seq":01,"at":1.5,"type":"Received","attempt":1,"frames":[]}',
        '{"seq":1,"at":1.5,"type":"Received","attempt":1,"frames":[1]}',
        '{"seq":1,"at":1,"type":"Received","attempt":1,"frames":[1]}',
        '{"seq":1,"at":1.5,"type":"Received","attempt":1,"frames":[}',
        '{"seq":1,"at":1.5,"type":"Received","attempt":1,"frames":[]x}',
        '{"seq":1,"at":' + "9" * 400 + '.5,"type":"Received","attempt":1,"frames":[]}',
    ],
)
def test_a_whole_record_of_something_else_is_refused(body):
    with pytest.raises(LogDamaged, match=r"^it is not an event of format 2 \(\w+"):
        decode(seal(body))


@pytest.mark.parametrize("sealing", [seal, str])
def test_a_newer_format_is_refused_by_name_whatever_its_checksum(sealing):
    with pytest.raises(FormatTooNew) as caught:
        decode(sealing(json.dumps({"format": FORMAT + 1})))
    assert str(caught.value) == "this log has format 3, and this turnfold reads up to 2: upgrade it"


@pytest.mark.parametrize(
    ("second", "fault"), [("junk", ALTERED), (encode(OPENED), "it holds event 1")]
)
def test_a_damaged_log_names_the_record_and_the_way_out(second, fault):
    with pytest.raises(LogDamaged) as caught:
        list(decode_log([encode(OPENED), second], "s"))
    assert str(caught.value) == (
        f"record 2 of session 's' is damaged: {fault}. The log was left as it is; "
        "restore it, or fork the session at event 1"
    )


def test_every_state_thaws_as_it_was_frozen():
    state = State()
    for event in eventful().log:
        state = fold([event], state)
        assert thaw(freeze(state, "last", ["echo"]), "last") == (state, ["echo"])


def test_a_snapshot_holds_each_item_once_as_it_is():
    state = asked().hear(completed("r1", THOUGHT, call())).state
    assert list(map(json.loads, freeze(state).split("\n")[2:])) == [GO, THOUGHT, call()]
    assert freeze(state).count("sealed") == 1


def test_a_damaged_or_foreign_snapshot_is_no_snapshot():
    frozen = freeze(evolve(asked().state, seq=41))
    damaged = [frozen[:-1], frozen.replace(":41", ":42"), f"other-{frozen}", frozen + "\udce9", ""]
    assert list(map(thaw, damaged)) == [None] * 5
    assert thaw(frozen) and not thaw(frozen, encode(events.Woke(seq=41)))


def test_a_time_that_no_float_holds_is_damage():
    with pytest.raises(LogDamaged):
        decode(encode(events.Woke(seq=1, at=10**400)))
