"""`--labels` and `--ask`, and the files that they read and write."""

import csv
import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CLASSES, NAMES, ids, noise_image, rows, vectors
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sealegs import Classifier, EmbeddingFile, Folder, SealegsError, read_answers, write_embeddings

CLASSIFY = ["classify", "photos", "--classes", NAMES]


def taught(table):
    return {row["path"]: row["label"] for row in rows(table.out) if row["status"] == "taught"}


@pytest.mark.parametrize("flags", [[], ["--online"], ["--min-confidence", 1]])
def test_questions_are_filled_in_and_given_back(sealegs, photos, flags):
    noise_image(50).save(photos / "=süß, 1.png")
    assert "run again with --labels ask.csv" in sealegs(*CLASSIFY, "--ask", 5, *flags).err
    asked = rows(Path("ask.csv").read_text("utf-8-sig"))
    assert {row["label"] for row in asked} == {""}
    answers = {asked[0]["path"]: "none", asked[1]["path"]: "river"}
    with Path("ask.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [asked[0], *([r["path"], answers.get(r["path"]), r["guess"]] for r in asked)]
        )
    again = sealegs(*CLASSIFY, "--labels", "ask.csv", "--ask", 13, "--report", "report.html", *flags)
    assert taught(again) == {asked[0]["path"]: "", asked[1]["path"]: "river"}
    assert "3 rows of ask.csv with no label will not be taught" in again.err
    assert "--labels ask.csv --labels ask-2.csv" in again.err
    both = [row["path"] for row in (*asked, *rows(Path("ask-2.csv").read_text("utf-8-sig")))]
    assert sorted(both) == sorted(row["path"] for row in rows(again.out))
    assert "2 taught" in Path("report.html").read_text("utf-8")


def test_class_folders_teach_from_outside_the_source_and_a_later_file_wins(sealegs, photos):
    for name in ("river", "none"):
        Path("examples", name).mkdir(parents=True)
    shutil.copy(photos / "00.png", "examples/river/copy.png")
    shutil.copy(photos / "03.png", "examples/none/03.png")
    noise_image(70).save("examples/river/outside.png")
    Path("later.csv").write_text("path,label\n03.png,forest\n03.png,highway\n")
    flags = [
        "--labels",
        "examples",
        "--labels",
        "later.csv",
        "--save-state",
        "state",
        "--copy-into",
        "sorted",
    ]
    expected = {"00.png": "river", "03.png": "highway"}
    assert taught(sealegs(*CLASSIFY, *flags)) == expected
    assert Path("sorted/highway/03.png").exists()
    assert taught(sealegs("classify", "photos", "--load-state", "state", "--frozen")) == expected
    changed = sealegs("classify", "photos", "--load-state", "state", "--classes", "lake,river")
    assert taught(changed) == {"00.png": "river"}
    assert "1 answer for 'highway' will not count" in changed.err
    shutil.copy(photos / "00.png", "examples/none")
    assert "has two different labels" in sealegs(*CLASSIFY, "--labels", "examples", status=1).err


@pytest.mark.parametrize("source", ["photos.zip", "photos.tar", "embeddings.parquet"])
def test_any_source_is_taught_and_asked_about(sealegs, source):
    if source.startswith("photos"):
        shutil.make_archive("photos", source.partition(".")[2], "photos")
    else:
        sealegs("embed", "photos", "-o", source)
    Path("answers.csv").write_text("path,label\na/04.png,river\n00.png,forest\n")
    table = sealegs("classify", source, "--classes", NAMES, "--labels", "answers.csv", "--ask", 20)
    assert taught(table) == {"a/04.png": "river", "00.png": "forest"}
    assert len(rows(Path("ask.csv").read_text())) == 10


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [
        ("03.png,rivr", [], "line 3: 'rivr' is not one of the classes (the nearest is 'river')"),
        ("a/04.pgn,river", [], "line 3: 'a/04.pgn' is not in the source (the nearest is 'a/04.png')"),
        (",river", [], "line 3: '' is not in the source"),
        ("", ["--method", "scp"], "scp cannot be taught"),
        ("", ["-o", "answers.csv"], "is also an input"),
        ("", ["--ask", 1, "--ask-into", "answers.csv"], "may hold answers"),
        ("", ["--ask", 1, "-o", "ask.csv"], "two outputs"),
    ],
)
def test_a_bad_answer_is_refused_and_nothing_is_written(sealegs, line, flags, message):
    Path("answers.csv").write_text(text := f"path,label\n00.png,forest\n{line}\n")
    refused = sealegs(*CLASSIFY, "--labels", "answers.csv", *flags, status=1)
    assert message in refused.err
    assert (refused.out, Path("answers.csv").read_text()) == ("", text)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    answers=st.lists(st.tuples(st.integers(0, 11), st.sampled_from([*CLASSES, None])), min_size=1),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    spell=st.sampled_from([str, str.upper, " {} ".format]),
)
def test_each_images_last_row_counts_however_the_file_is_saved(photos, answers, delimiter, encoding, spell):
    paths, file = ids(Folder(photos)), photos.parent / "answers.csv"
    with file.open("w", encoding=encoding, newline="") as opened:
        lines = [["a note", spell(label or "none"), paths[row]] for row, label in answers]
        csv.writer(opened, delimiter=delimiter).writerows([["note", "Label", "Path"], *lines])
    images, labels = read_answers(file, Folder(photos), CLASSES)
    assert dict(zip(ids(images), labels, strict=True)) == {paths[row]: label for row, label in answers}


def test_the_state_of_a_method_that_cannot_be_taught_takes_no_other_classes(sealegs):
    sealegs(*CLASSIFY, "--method", "tda", "--save-state", "state")
    assert (
        "other classes"
        in sealegs("classify", "photos", "--load-state", "state", "--classes", "a,b", status=1).err
    )


def test_its_own_table_is_not_taken_for_answers(sealegs):
    sealegs(*CLASSIFY, "-o", "labels.csv")
    assert "every guess in it" in sealegs(*CLASSIFY, "--labels", "labels.csv", status=1).err


def test_an_answer_on_a_stored_embedding_knows_its_file_in_another_precision(model, photos, tmp_path):
    write_embeddings(Folder(photos), file := tmp_path / "e.parquet", model)
    table = pq.read_table(file)
    rounded = np.stack(table["embedding"].to_numpy()) + 0.05 * vectors(12)
    pq.write_table(pa.table({"path": table["path"], "embedding": list(rounded)}), file)
    (tmp_path / "a.csv").write_text("path,label\n00.png,river\n")
    for first, then in permutations([EmbeddingFile(file), Folder(photos)]):
        keel = Classifier(CLASSES, model=model).teach(*read_answers(tmp_path / "a.csv", first, CLASSES))
        assert keel.predict(then).statuses == ["taught"] + ["labelled"] * 11


def test_of_two_copies_of_an_image_the_later_row_counts_for_both(sealegs, photos):
    shutil.copy(photos / "00.png", photos / "zz.png")
    Path("answers.csv").write_text("path,label\n00.png,none\nzz.png,forest\n00.png,river\n")
    assert taught(sealegs(*CLASSIFY, "--labels", "answers.csv")) == {"00.png": "river", "zz.png": "river"}


def test_a_file_that_is_listed_twice_has_one_answer_and_an_iterator_is_refused(photos, tmp_path):
    (file := tmp_path / "answers.csv").write_text("path,label\n00.png,river\n")
    assert read_answers(file, [photos / "00.png"] * 2, CLASSES)[1] == ["river"]
    with pytest.raises(SealegsError, match="not an iterator"):
        read_answers(file, iter([photos / "00.png"]), CLASSES)
