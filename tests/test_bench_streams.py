import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealegs import SealegsError
from sealegs.bench.sets import LabelledSet
from sealegs.bench.streams import KINDS, continual_stream, draw_stream, read_stream


def labelled(labels):
    return LabelledSet("set", tuple(map(str, range(20))), np.array(labels), [Path()] * len(labels))


SET = labelled(np.arange(5000) % 20)
PLAIN_KINDS = KINDS[:-1]


def rows_of(kind, seed=0, limit=None, of=SET):
    return draw_stream(of, kind, seed, limit).parts[0][1].tolist()


@pytest.mark.parametrize("kind", PLAIN_KINDS)
def test_the_seed_alone_sets_the_order(kind):
    assert rows_of(kind) == rows_of(kind) != rows_of(kind, seed=1)


@given(st.lists(st.integers(0, 19), min_size=1), st.sampled_from(PLAIN_KINDS))
def test_no_row_comes_twice_and_whole_streams_lose_none(labels, kind):
    rows = rows_of(kind, of=labelled(labels))
    assert len(set(rows)) == len(rows) > 0
    assert kind in ("tail", "few", "small") or len(rows) == len(labels)


def test_sorted_has_one_class_after_another():
    assert (np.diff(draw_stream(SET, "sorted", 0).labels) >= 0).all()


def test_bursts_are_five_long_on_average():
    changes = np.count_nonzero(np.diff(draw_stream(SET, "bursts", 0).labels))
    assert len(SET) / changes == pytest.approx(5, abs=0.5)


def test_tail_falls_from_50_to_1():
    sizes = np.sort(np.bincount(draw_stream(SET, "tail", 0).labels))
    assert (sizes[-1], sizes[0]) == (250, 5)


def test_few_has_a_fifth_of_the_classes_and_two_at_least():
    assert len(set(draw_stream(SET, "few", 0).labels)) == 4
    assert len(set(draw_stream(labelled([0, 1, 2] * 3), "few", 0).labels)) == 2


def test_small_and_a_limit_are_the_start_of_shuffled():
    assert rows_of("small") == rows_of("shuffled", limit=100) == rows_of("shuffled")[:100]


def test_rare_marks_the_frames_that_stand_in_another_class():
    stream = draw_stream(SET, "rare", 0)
    assert stream.rare.tolist() == np.flatnonzero(stream.labels != np.arange(5000) // 250).tolist()
    assert 0.035 < len(stream.rare) / len(stream) <= 0.04


def test_a_continual_stream_takes_the_same_images_in_a_new_order_each_time():
    first, second = (rows.tolist() for _, rows in continual_stream([SET, SET], 0, 50).parts)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(rows_of("shuffled", limit=50))


def test_an_order_can_come_from_a_file(tmp_path):
    (tmp_path / "set.json").write_text(json.dumps({"rare": [40, 21, 0], "rare_positions": [1]}))
    stream = read_stream(SET, "rare", tmp_path)
    assert (stream.labels.tolist(), stream.rare.tolist()) == ([0, 1, 0], [1])


@pytest.mark.parametrize(
    "orders", [{"shuffled": [2, 0, 1]}, {"shuffled": [3, 2, 1, 0], "sorted": [0, 1, 2, 3]}]
)
def test_orders_that_were_written_for_other_rows_are_refused(tmp_path, orders):
    (tmp_path / "set.json").write_text(json.dumps(orders))
    with pytest.raises(SealegsError, match="written for other rows"):
        read_stream(labelled([0, 1, 0, 1]), "shuffled", tmp_path)


@given(st.dictionaries(st.sampled_from(["few", "rare"]), st.lists(st.integers() | st.text(), max_size=3)))
def test_any_file_of_orders_gives_its_rows_or_a_message(tmp_path_factory, orders):
    folder = tmp_path_factory.mktemp("orders")
    (folder / "set.json").write_text(json.dumps(orders))
    try:
        stream = read_stream(SET, "few", folder)
    except SealegsError:
        return
    assert stream.labels.tolist() == [int(row) % 20 for row in orders["few"]]
