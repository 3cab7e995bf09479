import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import CLASSES, NAMES, noise_image, rows
from hypothesis import given
from hypothesis import strategies as st

from sealegs import Classifier, ClassSpec, Folder
from sealegs.atomic import folder_names
from sealegs.methods.keel import Keel

CLASSIFY = ["classify", "photos", "--classes", NAMES]


def test_every_format_holds_the_same_table(sealegs, photos):
    (photos / "broken.jpg").touch()
    for name in ("t.csv", "t.jsonl", "t.PARQUET"):
        sealegs(*CLASSIFY, "-o", name, "--top-k", 2)
    lines = [json.loads(line) for line in Path("t.jsonl").read_text().splitlines()]
    assert lines == pq.read_table("t.PARQUET").to_pylist()
    as_cells = [{k: f"{v:.4f}" if isinstance(v, float) else v or "" for k, v in row.items()} for row in lines]
    assert as_cells == rows(Path("t.csv").read_text())
    assert [name for name, value in lines[-1].items() if value is not None] == ["path", "error", "status"]


def test_top_k_ranks_the_probabilities(sealegs, model, photos):
    table = rows(sealegs(*CLASSIFY, "--top-k", 9).out)
    result = Classifier(CLASSES, model=model).fit_predict(Folder(photos))
    assert list(table[0])[-1] == "confidence_4"
    for row, probabilities in zip(table, result.probabilities, strict=True):
        ranked = [(CLASSES[k], f"{probabilities[k]:.4f}") for k in np.argsort(-probabilities)]
        assert [(row[f"label_{n}"], row[f"confidence_{n}"]) for n in range(1, 5)] == ranked


def test_labels_are_withheld_for_a_background_class_or_a_low_confidence(sealegs):
    plain = rows(sealegs(*CLASSIFY).out)
    least = sorted(float(row["confidence"]) for row in plain)[5] + 5e-5
    unsure = sealegs(*CLASSIFY, "--min-confidence", least)
    assert rows(unsure.out) == [
        {**r, "label": "", "status": "unsure"} if float(r["confidence"]) < least else r for r in plain
    ]
    assert "6  (confidence under" in unsure.err
    common = plain[0]["label"]
    others = ",".join(name for name in CLASSES if name != common)
    table = rows(sealegs("classify", "photos", "--classes", others, "--background", common).out)
    assert [row["label"] for row in table] == ["" if r["label"] == common else r["label"] for r in plain]
    assert [row["status"] for row in table] == ["none" if r["label"] == common else "labelled" for r in plain]


def test_a_class_file_brings_its_wordings(sealegs, model, photos):
    Path("c.csv").write_text("label,wordings\nwater,river|lake\nland,\n")
    result = Classifier([ClassSpec("water", ["river", "lake"]), "land"], model=model).fit_predict(
        Folder(photos)
    )
    table = rows(sealegs("classify", "photos", "--classes-file", "c.csv").out)
    assert [row["confidence"] for row in table] == [f"{c:.4f}" for c in result.confidences]


@pytest.mark.parametrize("flag", ["--link-into", "--copy-into"])
def test_class_folders_hold_every_image_once_whatever_its_name(sealegs, photos, tmp_path, flag):
    for number in range(20, 30):
        (photos / str(number)).mkdir()
        noise_image(number).save(photos / str(number) / "same.png")
    noise_image(30).save(photos / ("é" * 125 + ".png"))
    (photos / "broken.jpg").touch()
    before = {path: path.read_bytes() for path in photos.rglob("*.*")}
    table = rows(sealegs(*CLASSIFY, flag, "sorted").out)
    placed = [*(tmp_path / "sorted").glob("*/*")]
    assert sorted((path.parent.name, path.read_bytes()) for path in placed) == sorted(
        (row["label"], before[photos / row["path"]]) for row in table if row["label"]
    )
    assert {path.is_symlink() for path in placed} == {flag == "--link-into"}
    assert {path: path.read_bytes() for path in photos.rglob("*.*")} == before


def test_an_archives_images_are_copied_out_and_stay_in_the_tree(sealegs, photos, tmp_path):
    with zipfile.ZipFile("p.zip", "w") as archive:
        for name in ("../../out.png", "/abs.png", "bare"):
            archive.writestr(name, (photos / "00.png").read_bytes())
    command = ["classify", "p.zip", "--classes", "../a,/b", "--min-confidence", 0]
    assert "as --copy-into does" in sealegs(*command, "--link-into", "sorted", status=1).err
    sealegs(*command, "--copy-into", "sorted")
    assert {path.name for path in (tmp_path / "sorted").glob("*/*")} == {"out.png", "abs.png", "bare.png"}
    assert {path.name for path in tmp_path.iterdir()} == {"photos", "p.zip", "sorted"}


def test_a_failure_leaves_no_half_tree(sealegs, monkeypatch, tmp_path):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copymode", no_room)
    error = sealegs(*CLASSIFY, "--copy-into", "sorted", "-o", "t.csv", status=1).err
    assert "cannot write sorted: No space left" in error
    assert {path.name for path in tmp_path.iterdir()} == {"photos", "t.csv"}


@given(
    st.lists(st.text() | st.sampled_from(["..", "a", "A", "a (3)", "NUL", "_unsure", "é" * 999]), unique=True)
)
def test_any_labels_give_distinct_plain_folder_names(labels):
    names = folder_names(labels)
    assert len({name.casefold() for name in names}) == len(labels) + 2
    for name in names:
        assert Path(name).parts == (name,)
        assert name[0] not in ".-"
        assert len(name.encode()) <= 255
        assert name != "NUL"


@pytest.mark.parametrize("flag", ["--link-into", "--copy-into"])
@pytest.mark.parametrize("cache", [[], ["--no-cache"]])
@pytest.mark.parametrize("settled", [0, 10**12])
def test_a_file_that_changed_after_encoding_is_left_out(sealegs, photos, monkeypatch, flag, cache, settled):
    def meddling(*arguments):
        noise_image(99).save(photos / "00.png")
        (photos / "03.png").unlink()
        return fit(*arguments)

    fit = Keel.fit
    monkeypatch.setattr(Keel, "fit", meddling)
    monkeypatch.setattr("sealegs.inputs.source._SETTLED_NANOSECONDS", settled)
    summary = sealegs(*CLASSIFY, flag, "sorted", "--report", "r.html", *cache).err
    assert "left 2 of the labelled images out of sorted, such as 00.png: it has changed" in summary
    assert {path.name for path in Path("sorted").glob("*/*")} == {
        f"{n:02}.png" for n in {*range(12)} - {0, 3}
    }
    assert 'alt="00.png"' not in Path("r.html").read_text()
