import pytest

from support.play import GO, HI, Play, answered, asked, calling, completed, error
from turnfold.engine import encode, events, fold
from turnfold.engine.errors import LogDamaged
from turnfold.engine.inspection.overview import Overview, overview

FORKED = events.Forked("fork", "s")
ORDINARY = {
    "tools": lambda: calling("plain").finish(at=101.5).hear(completed("r2", HI), at=102.5),
    "failed": lambda: asked().hear(error("insufficient_quota")).crash().resume().cancel(),
    "paused": lambda: calling("gated").crash().take(FORKED).resume().take(FORKED),
    "stopped": lambda: asked().take(events.Stopped()).crash().resume().crash(),
    "warmed": lambda: Play().take(events.WarmUpAsked()).open().take(FORKED),
}
DOUBTFUL = {
    "imported": lambda: Play().imports(*(GO,)).resume(),
    "late input": lambda: asked().say().hear(completed("r1", HI)).hear(completed("r2", HI)),
}


@pytest.mark.parametrize("name", ORDINARY | DOUBTFUL)
def test_skimming_agrees_with_folding_at_every_event(name):
    log = (ORDINARY | DOUBTFUL)[name]().log
    records = list(map(encode, log))
    for end in range(len(log) + 1):
        state = fold(log[:end])
        row = Overview("s", state.turn.status, state.settings.model, end, state.at)
        assert overview("s", records[:end]) == row


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_log_is_read_only_once(name):
    log = ORDINARY[name]().log
    for end in range(len(log) + 1):
        records = map(encode, log[:end])
        assert overview("s", records).events == end


@pytest.mark.parametrize("change", [("Hi", "Ho"), ('"seq":7', '"seq":8')])
def test_damage_is_noticed_in_what_is_skimmed(change):
    records = [encode(event).replace(*change) for event in answered().log]
    with pytest.raises(LogDamaged, match="record 7 of session 's'"):
        overview("s", records)
