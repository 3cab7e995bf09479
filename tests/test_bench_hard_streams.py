"""The streams on which adapting tends to do harm, and their tables."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import vectors

from sealegs import Classifier, Embeddings, SealegsError
from sealegs.bench.hard_streams import draw_hard_streams, with_strangers
from sealegs.bench.runner import Contender, Runner
from sealegs.bench.sets import NO_CLASS, read_labelled_file
from sealegs.cli import run
from sealegs.methods.keel import Keel

NAMES = ["field", "forest", "highway", "lake", "river", "town"]


def write_embeddings(path, count, seed, labels=None):
    columns = {"path": list(map(str, range(count))), "embedding": list(vectors(count, seed))}
    pq.write_table(pa.table(columns | ({"label": labels} if labels else {})), path)
    return path


@pytest.fixture
def labelled(tmp_path):
    return read_labelled_file("set", write_embeddings(tmp_path / "set.parquet", 120, 0, NAMES * 20))


def test_absent_lists_two_three_or_five_classes_of_which_one_or_two_occur(labelled):
    streams = draw_hard_streams(labelled, "absent", 0)
    shapes = [(len(each.set.classes), len(set(each.labels))) for each in streams]
    assert shapes == [(2, 1), (2, 2), (3, 1), (3, 2), (5, 1), (5, 2)] * 11
    for each in streams:
        assert [each.set.classes[k] for k in each.labels] == [NAMES[row % 6] for row in each.parts[0][1]]


def test_each_needle_is_ten_images_among_all_the_others(labelled):
    streams = draw_hard_streams(labelled, "needle", 0)
    assert sorted(each.needle for each in streams) == list(range(6))
    assert {(len(each), np.sum(each.labels == each.needle)) for each in streams} == {(110, 10)}


def test_near_strangers_are_of_the_classes_left_off_the_list(labelled):
    for stream in draw_hard_streams(labelled, "near", 0):
        listed = [NAMES[row % 6] in stream.set.classes for row in stream.parts[0][1]]
        assert np.array_equal(stream.labels != NO_CLASS, listed)
        assert np.mean(listed) == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("call", ["step", "fit_predict"])
def test_a_frozen_run_learns_some_classes_and_labels_the_others(
    labelled, tmp_path, model, model_folder, call
):
    stream = draw_hard_streams(labelled, "frozen", 0)[0]
    assert sorted([*set(stream.labels), *set(stream.learned.labels)]) == list(range(6))
    record = Runner(tmp_path, device="cpu").run(stream, Contender("tda"), str(model_folder), call)
    learned, new = (Embeddings(vectors(120)[each.parts[0][1]]) for each in (stream.learned, stream))
    tda = Classifier(NAMES, "tda", model)
    tda.step(learned, flush=True) if call == "step" else tda.fit(learned)
    np.testing.assert_allclose(record.outcome.confidences, tda.predict(new).confidences, atol=1e-4)


def test_strangers_are_mixed_in_and_only_counted(labelled, tmp_path, model, model_folder, monkeypatch):
    stream = with_strangers(labelled, write_embeddings(tmp_path / "others.parquet", 30, 1), 0)
    x = np.concatenate(
        [
            vectors(count, seed)[rows]
            for (_, rows), count, seed in zip(stream.parts, (120, 30), (0, 1), strict=True)
        ]
    )[stream.mix]
    judge = Keel.judge
    monkeypatch.setattr(Keel, "judge", lambda *given: (judge(*given)[0], given[1].embeddings[:, 0] > 0))
    record = Runner(tmp_path, device="cpu").run(stream, Contender("keel"), str(model_folder), "fit_predict")
    hits = Classifier(NAMES, "keel", model).fit_predict(Embeddings(x)).likeliest == stream.labels
    assert (record.scores.images, record.scores.accuracy) == (70, pytest.approx(100 * hits.sum() / 70))
    assert dict(record.set_aside) == {
        "strangers": 30,
        "strangers_set_aside": np.sum((x[:, 0] > 0) & (stream.labels == NO_CLASS)),
        "right": hits.sum(),
        "right_set_aside": np.sum((x[:, 0] > 0) & hits),
    }


def test_the_command_sums_the_runs_up(labelled, tmp_path, model_folder, capsys):
    words = ["bench", "run", tmp_path / "set.parquet", "--model", model_folder, "-o", tmp_path / "out"]
    assert run([*map(str, words), "--stream", "needle,near,shuffled", "--method", "keel"]) == 0
    tables, rows = capsys.readouterr().out, list(csv.DictReader((tmp_path / "out/results.csv").open()))
    assert {row["stream"] for row in rows if '"set_aside": true' in row["options"]} == {"near"}
    needles = [row for row in rows if row["stream"] == "needle"]
    alarms = [
        sum(int(row[f"needle_false_alarms{whose}"]) for row in needles) for whose in ("", "_of_zero_shot")
    ]
    assert f"| {alarms[0]} | {alarms[1]} |" in " ".join(tables.split())
    assert all(head in tables for head in ("Harms", "Of strangers", "ECE"))
    assert run([*map(str, words), "--stream", "strangers"]) == 1
    assert "--strangers" in capsys.readouterr().err


def test_a_set_with_too_few_classes_is_refused(tmp_path):
    two = read_labelled_file("two", write_embeddings(tmp_path / "two.parquet", 20, 0, NAMES[:2] * 10))
    with pytest.raises(SealegsError, match="needs three classes"):
        draw_hard_streams(two, "near", 0)
