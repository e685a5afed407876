import json
import math

import pytest

from turnfold.engine.history.items import History
from turnfold.engine.history.jsontext import MAX_DEPTH, check_depth, parse, sendable
from turnfold.engine.history.rope import Rope, Text
from turnfold.engine.results import Image, Usage


@pytest.mark.parametrize("length", [0, 1, 63, 64, 65, 128, 200])
def test_a_rope_reads_like_a_list_however_it_was_built(length):
    texts = list(map(str, range(length)))
    rope = Rope()
    for text in texts:
        rope = rope.plus([text])
    assert rope == Rope().plus(texts) == Rope().plus(texts[:70]).plus(texts[70:])
    assert (list(rope), len(rope), repr(rope)) == (texts, length, f"Rope({texts})")
    assert [rope[position] for position in range(-length, length)] == texts * 2
    for start in (0, 1, 63, 64, 65, 129, length, length + 70):
        assert rope.since(start) == texts[start:]
    with pytest.raises(IndexError):
        rope[length]


def test_adding_to_a_rope_shares_all_but_its_tail():
    rope = Rope().plus("x" * 130)
    longer = rope.plus("y")
    assert longer.chunks is rope.chunks
    assert (rope.tail, longer.tail) == (("x", "x"), ("x", "x", "y"))


@pytest.mark.parametrize("length", [0, 1, 255, 256, 257, 512, 1000])
@pytest.mark.parametrize("step", [1, 100, 600])
def test_a_text_is_the_same_however_it_was_cut(length, step):
    whole, text = "".join(map(chr, range(length))), Text()
    for start in range(0, length, step):
        text = text.plus(whole[start : start + step])
    assert text == Text().plus(whole)
    assert (str(text), bool(text)) == (whole, length > 0)
    assert ([*map(len, text.blocks)], len(text.tail)) == ([256] * (length // 256), length % 256)


def test_a_history_reads_like_a_list_and_knows_its_size():
    items = [{"n": n} for n in range(3)]
    history = History().plus(items[:1]).plus(items[1:])
    assert (list(history), history[-1], history[1:]) == (items, items[-1], items[1:])
    assert (len(history), history.size) == (3, 3 * len('{"n":0}'))
    assert repr(history) == f"History({items})"


def test_a_history_cannot_be_changed_through_its_items():
    item = {"content": ["a"]}
    history = History().plus([item])
    item["content"].clear()
    history[0]["content"].clear()
    assert list(history) == [{"content": ["a"]}]


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("é😀", "é😀"),
        ("caf\udce9", "caf\\udce9"),
        ("\ud83d😀\ude00", "\\ud83d😀\\ude00"),
        ("C:\\udce9", "C:\\udce9"),
        ("\\\udce9", "\\\\udce9"),
    ],
)
def test_only_lone_surrogates_are_spelled_out(text, read):
    assert json.loads(sendable(text)) == read


def test_numbers_that_json_lacks_are_sent_as_null():
    assert sendable([1.5, math.inf, math.nan, "NaN"]) == '[1.5,null,null,"NaN"]'


def test_json_may_have_white_space_around_it_and_nothing_else():
    assert parse(' \t\r\n{"a": 1}\r\n') == {"a": 1}
    with pytest.raises(ValueError, match=r"^Extra data: line 1 column 3 \(char 2\)$"):
        parse("{}X")
    with pytest.raises(ValueError, match="Expecting value"):
        parse("\x0c{}")


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":[', "]}")])
def test_nesting_is_refused_just_past_the_limit(opening, closing):
    levels = MAX_DEPTH // len(closing)
    deepest = opening * levels + closing * levels
    assert parse(deepest) == json.loads(deepest)
    for text in (f"[{deepest}]", opening * 100_000):
        with pytest.raises(ValueError, match=r"^JSON is nested more than 200 levels deep$"):
            parse(text)
    assert parse(f"[{deepest}]", MAX_DEPTH + 1)


def test_depth_is_found_in_any_branch_and_under_any_limit():
    with pytest.raises(ValueError, match="nested"):
        parse("[[[[]]],[]]", 3)


def test_width_is_not_depth():
    assert len(parse(json.dumps([{"a": []}] * 500))) == 500


def test_a_value_that_holds_itself_is_too_deep():
    loop = [[]]
    loop += [(loop,), {"again": loop}]
    with pytest.raises(ValueError, match="nested"):
        check_depth(loop)


def test_usage_adds_up():
    total = Usage(1, 2, 3, 4) + Usage(10, 20, 30, 40)
    assert (total, total.total_tokens) == (Usage(11, 22, 33, 44), 33)


def test_an_image_is_sent_as_a_data_url():
    assert Image.from_bytes(b"\x89PNG", "image/png").data_url == "data:image/png;base64,iVBORw=="
