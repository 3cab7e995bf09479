import os
import re
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import CLASSES, NAMES, SEALEGS, noise_image, rows

from sealegs import Classifier, Folder, demo
from sealegs.methods.keel import Keel
from sealegs.methods.scp import SCPOptions

SMALL_BATCHES = ["--set", "batch_size=5"]
SCP = ["--method", "scp", "--set", "alpha=9"]


def assert_table_equals(text, result):
    assert [list(row.values()) for row in rows(text)] == [
        [path, label, f"{confidence:.4f}", zero_shot, "", "labelled"]
        for path, label, confidence, zero_shot in zip(
            result.paths, result.labels, result.confidences, result.zero_shot_labels, strict=True
        )
    ]


def test_classify_is_fit_predict(sealegs, model, photos):
    output = sealegs("classify", "photos", "--classes", NAMES, *SCP, *SMALL_BATCHES, "--seed", 4).out
    assert output.splitlines()[0] == "path,label,confidence,zero_shot_label,error,status"
    classifier = Classifier(CLASSES, "scp", model, batch_size=5, alpha=9, seed=4)
    assert_table_equals(output, classifier.fit_predict(Folder(photos)))


def test_online_is_step_in_order_of_path(sealegs, model, photos):
    output = sealegs("classify", "photos", "--classes", NAMES, *SMALL_BATCHES, "--online").out
    classifier = Classifier(CLASSES, model=model, batch_size=5)
    assert_table_equals(output, classifier.step(Folder(photos), flush=True))


def test_the_summary_agrees_with_the_table(sealegs, photos, tmp_path):
    (photos / "broken.jpg").write_text("junk")
    (photos / "notes.txt").touch()
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    captured = sealegs("classify", "photos", "--classes-file", "classes.txt", "-o", "out.csv", *SMALL_BATCHES)
    *read, failed = rows((tmp_path / "out.csv").read_text())
    assert captured.out == ""
    assert (failed["path"], failed["label"], failed["confidence"]) == ("broken.jpg", "", "")
    assert "not an image" in failed["error"]
    for name in CLASSES:
        assert f" {sum(row['label'] == name for row in read)}  {name}\n" in captured.err
    assert (
        f"changed {sum(row['label'] != row['zero_shot_label'] for row in read)} of 12 labels" in captured.err
    )
    assert "1 file failed, such as broken.jpg" in captured.err
    assert "Skipped 1 " in captured.err


def test_the_summary_stays_short_and_counts_dropped_updates(sealegs):
    many = ",".join(f"thing {number}" for number in range(60))
    summary = sealegs("classify", "photos", "--classes", many, *SCP, "--set", "lr=1e300").err
    assert len(summary.splitlines()) < 30
    assert "Dropped 1 update " in summary


@pytest.mark.parametrize("mode", [[], ["--online"]])
def test_stored_embeddings_give_the_table_that_their_images_give(sealegs, photos, mode):
    (photos / "broken.jpg").touch()
    assert "Encoded 12 images" in sealegs("embed", "photos", "-o", "e.parquet").err
    assert pq.read_table("e.parquet").column_names == ["path", "embedding", "error"]
    tables = [
        sealegs("classify", s, "--classes", NAMES, *SMALL_BATCHES, *mode).out for s in ("photos", "e.parquet")
    ]
    assert tables[0] == tables[1]


def test_state_is_saved_applied_frozen_and_learned_from_again(sealegs, model, photos):
    command = ["classify", "photos", "--classes", NAMES, *SMALL_BATCHES, "--save-state", "s"]
    first = sealegs(*command).out
    assert sealegs("classify", "photos", "--load-state", "s", "--frozen").out == first
    for seed, path in enumerate(sorted(photos.rglob("*.png")), start=100):
        noise_image(seed).save(path)
    frozen = sealegs("classify", "photos", "--load-state", "s", "--frozen").out
    expected = Classifier.load("s", model).fit_predict(Folder(photos))
    again = sealegs(*command, "--load-state", "s")
    assert again.out not in (frozen, sealegs(*command[:-2]).out)
    assert_table_equals(again.out, expected)
    assert_table_equals(again.out, Classifier.load("s", model).predict(Folder(photos)))


def test_users_text_stays_text_in_a_spreadsheet(sealegs, tmp_path):
    (tmp_path / "odd").mkdir()
    noise_image(0).save(tmp_path / "odd" / '=1+1,"x".png')
    [row] = rows(sealegs("classify", "odd", "--classes", "=cat,@dog").out)
    assert (tmp_path / "odd" / row["path"]).is_file()
    assert row["path"].startswith("./")
    assert {row["label"], row["zero_shot_label"]} <= {"'=cat", "'@dog"}


def test_duplicate_classes_warn_in_one_line(sealegs):
    lines = sealegs("classify", "photos", "--classes", "cat,dog,Cat").err.splitlines()
    assert lines[0] == "warning: the model cannot tell 'Cat' from an earlier class, which wins the tie"
    assert lines[1].startswith("Labelled")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("classify missing --classes a,b", "no such folder or file: missing"),
        ("classify empty --classes a,b", "no images in the folder empty"),
        ("classify kept.csv --classes a,b", "must be a folder, an image, a video clip, or a .txt"),
        ("classify photos e.parquet --classes a,b", "either images or embedding files"),
        ("classify photos --classes a,b --min-confidence 60", "from 0 to 1"),
        ("classify photos --classes a,b --no-cache --cache c", "not both"),
        ("classify photos --classes a,b --cache kept.csv", "cannot use the cache in kept.csv"),
        ("classify photos --classes a,b -o e.parquet", "holds images or embeddings"),
        ("classify photos --classes a,b -o photo.csv", "must be a .csv or"),
        ("classify photos --classes a,b --report kept.csv", "must be a .html file"),
        ("classify photos --classes a,b --truth kept.csv -o kept.csv", "is also an input"),
        ("classify photos --classes a,b --truth kept.csv", "whose header has `path` and `label`"),
        ("classify photos --classes a,b --copy-into unreadable", "is already there"),
        ("classify photos --classes a,b --copy-into photos/sorted", "inside the source"),
        ("classify photos --classes a,b --copy-into empty -o empty/x.csv", "one is inside the other"),
        ("classify e.parquet --classes a,b --link-into new", "need the images"),
        ("embed e.parquet -o e.parquet", "is also an input"),
        ("classify unreadable --classes a,b -o kept.csv", "no image could be read"),
        ("classify photos", "name the classes"),
        ("classify photos --classes a", "at least two classes"),
        ("classify photos --classes a,b --classes-file f", "not both"),
        ("classify photos --classes-file missing.txt", "cannot read the class file missing.txt"),
        ("classify photos --classes a," + "9" * 80, "class name too long"),
        ("classify photos --classes a,b --method magic", "unknown method 'magic'; choose from"),
        (
            "classify photos --classes a,b --set rate=1",
            "unknown option 'rate' for keel; choose from templates, set_aside",
        ),
        ("classify photos --classes a,b --set seed=1", "unknown option 'seed'"),
        ("classify photos --classes a,b --set lr", "OPTION=VALUE"),
        ("classify photos --classes a,b --set lr=1 --set lr=2", "set twice"),
        ("classify photos --classes a,b --set memory=big", "the option memory cannot be 'big'"),
        (
            "classify photos --classes a,b --model magic",
            "unknown model 'magic'; choose from SigLIP2, ViT-B/16",
        ),
        ("classify photos --classes a,b --model empty", "cannot get the weights"),
        ("classify e.parquet --classes a,b --model other", "e.parquet was made by the model"),
        ("classify junk.parquet --classes a,b", "cannot read junk.parquet as a Parquet file"),
        ("classify missing.parquet --classes a,b", "no such folder or file"),
        ("classify photos --load-state s --model other", "the state file s was made by the model"),
        ("classify photos --load-state s --method zero-shot", "saved with the method keel"),
        ("classify photos --load-state s --set memory=9", "saved with memory=4096"),
        ("classify photos --load-state junk.parquet", "is damaged"),
        ("classify photos --load-state missing", "no such state file"),
        ("classify photos --classes a,b --frozen", "--frozen needs --load-state"),
        ("classify photos --classes a,b -o missing/out.csv", "no such folder"),
        ("classify photos --classes a,b -o photos/00.png", "must be a .csv or .jsonl or .parquet file"),
        ("classify photos --classes a,b -o loop.csv", "not a regular file"),
        ("classify photos --classes a,b --set templates=\udcff{}", "cannot be printed"),
        ("classify photos --classes a,b -o empty", "not a regular file"),
        ("classify photos --classes-file classes.txt -o link.csv", "is also an input"),
        ("classify e.parquet --classes a,b -o source.csv", "is also an input"),
        ("classify photos --classes a,b --save-state photos/00.png", "replaces only a state file"),
        ("classify photos --classes a,b -o x.csv --save-state x.csv", "both name"),
        ("embed missing -o e.parquet", "no such folder"),
        ("embed unreadable -o e.parquet", "no image could be read"),
        ("embed photos -o e.csv", "must be a .parquet file"),
        ("methods magic", "unknown method"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(
    sealegs, model, other_model_folder, tmp_path, arguments, message
):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    for folder in ("empty", "unreadable"):
        (tmp_path / folder).mkdir()
    for file in ("junk.parquet", "kept.csv", "unreadable/x.jpg", "classes.txt"):
        (tmp_path / file).write_text("some\ntext")
    for link, target in {
        "other": other_model_folder,
        "link.csv": "classes.txt",
        "loop.csv": "loop.csv",
        "photo.csv": "photos/00.png",
        "source.csv": "e.parquet",
    }.items():
        (tmp_path / link).symlink_to(target)
    Classifier(CLASSES, model=model).save("s")
    sealegs("embed", "photos", "-o", "e.parquet")
    before = files()

    captured = sealegs(*arguments.split(), status=1)
    [line] = captured.err.splitlines()
    assert message in line
    assert captured.out == ""
    assert files() == before


def test_an_empty_source_is_not_the_current_folder(sealegs):
    assert "name is empty" in sealegs("classify", "", "--classes", "a,b", status=1).err


def test_an_unknown_flag_gets_one_line(sealegs):
    [line] = sealegs("classify", "photos", "--clases", "a,b", status=2).err.splitlines()
    assert "--classes" in line


def test_methods_lists_every_option(sealegs):
    output = sealegs("methods").out
    assert all(name in output for name in ["zero-shot", *SCPOptions.model_fields])


def test_weights_that_cannot_be_had_get_one_line(photos, tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "no-cache")}
    done = subprocess.run(
        [*SEALEGS, "classify", photos, "--classes", "a,b"], env=offline, capture_output=True, text=True
    )
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert line.startswith("error: cannot get the weights of 'SigLIP2'")


def test_a_terminal_gets_a_progress_bar(sealegs, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = sealegs("classify", "photos", "--classes", NAMES).err
    assert all(part in shown for part in ("Encoding", "Learning", "12 of 12"))


@pytest.mark.parametrize("command", [[], ["classify"], ["embed"], ["cache"], ["methods"], ["demo"]])
def test_help_does_not_import_torch(command):
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        [*SEALEGS, *command, "--help"], env=environment, capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Usage" in done.stdout
    assert "typer" in imported
    assert "torch" not in imported


def test_the_demo_scores_the_packaged_sample(sealegs, model, tmp_path, monkeypatch):
    # With random weights keel stays by zero-shot, and two equal counts would hide a mix-up of the lines.
    def contrary(keel, frames, _):
        logits = keel.zero_shot_logits(frames)
        return logits.neg().softmax(dim=1), logits[:, 0].isnan()

    monkeypatch.setattr(Keel, "judge", contrary)
    output, (images, truth) = sealegs("demo").out, demo.load_sample()
    contenders = ("zero-shot", "keel")
    results = [Classifier(demo.CLASSES, name, model).fit_predict(images) for name in contenders]
    right = [int(np.equal(result.labels, truth).sum()) for result in results]
    assert [*map(int, re.findall(r"\((\d+) of 300\)", output))] == right
    assert len(set(right)) > 1
    assert f"<td>keel<td>{right[1] / 3:.1f}%" in (tmp_path / "sealegs-demo.html").read_text()
