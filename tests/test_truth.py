import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, NAMES, ids, noise_image, rows

from sealegs import ClassSpec, Folder, Result, SealegsError, open_source, read_truth, score
from sealegs.inputs.classes import as_classes
from sealegs.rows import Row
from sealegs.scoring.metrics import accuracy_interval

SPECS = as_classes([*CLASSES, ClassSpec("other", background=True)])
CLASSIFY = ["classify", "photos", "--classes", NAMES]


def test_wilsons_interval_on_a_published_case():
    # Newcombe 1998, table II: 81 of 263.
    assert accuracy_interval(np.arange(263) < 81) == pytest.approx((25.53, 36.62), abs=0.01)


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        ([0] * 50 + [1] * 50, "All of these labels are right. Adaptation helped."),
        ([0] * 60 + [1] * 40, "About 1 label in 10 is wrong. Adaptation helped."),
        (
            [0] * 100,
            "50% are wrong: not clearly better than giving every image the same class. "
            "Adaptation made no clear difference. Never found: 'river' (0 of 50).",
        ),
    ],
)
def test_the_verdict_speaks_of_the_accuracy_and_of_classes_never_found(given, verdict):
    result = Result(
        [Row(None)] * 100,
        np.eye(len(SPECS), dtype=np.float32)[given],
        np.zeros(100, int),
        SPECS,
        "keel",
        "tiny",
    )
    assert score(result, range(100), ["forest"] * 50 + ["river"] * 50).conclusion() == verdict


def test_a_score_worked_by_hand():
    probabilities = np.diag(np.float32([0.9, 0.4, 0, 0, 0.7]))[[0, 1, 1, 4, 2]] * np.float32(
        [[1], [1], [2], [1], [0]]
    )
    rows = [*[Row(None)] * 4, Row(None, "bad")]
    result = Result(rows, probabilities, np.array([1, 1, 1, 0, -1]), SPECS, "keel", "tiny").withhold_below(
        0.5
    )
    assert result.statuses == ["labelled", "unsure", "labelled", "none", "failed"]
    found = score(result, range(5), ["forest", "Forest", "river", None, "forest"])
    assert (found.images, found.zero_shot.value, found.adapted.value) == (4, 25, 75)
    assert found.gain.low < 0 < found.gain.value == 50
    assert found.kept == (2, 100)
    assert found.matrix(9)[:2] == (["forest", "river", "(background)"], [[1, 1, 0], [0, 1, 0], [0, 0, 1]])
    assert found.matrix(2)[0] == ["forest", "river"]
    assert "no clear difference" in str(found)
    for truth, cause in [
        ({4: "forest"}, "could be read"),
        ({5: "river"}, "from 0 to 4"),
        (["river"], "1 true label"),
        ({0: 1}, "not one of"),
    ]:
        with pytest.raises(SealegsError, match=cause):
            score(result, range(5), truth)


@pytest.mark.parametrize(
    "content",
    [
        "path,label\n00.png,river\na/01.png,annual crop land\nb/c/02.png,other\n",
        "\ufeffClass;File name\r\nRiver;./00.png\r\n\r\nannual_crop_land ; a\\01.png\r\nother;02.png\r\n",
        "path,label,truth\n../photos/00.png,x,river\nphotos/a/01.png,x,Annual Crop Land\nc/02.png,x,other",
    ],
)
def test_a_csv_as_people_write_it(photos, tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content.encode())
    source = Folder(photos)
    truth = read_truth(tmp_path / "t.csv", source, SPECS)
    assert {source.files[row]: code for row, code in truth.items()} == {
        "00.png": "river",
        "a/01.png": "annual crop land",
        "b/c/02.png": None,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("00.png,lake", "line 2: 'lake' is not one of the classes"),
        ("00.png,river\n00.png,forest", "two different labels"),
        ("01.png,river", "'01.png' fits several images"),
        ("other/trip/00.png,river", "none of its 1 images"),
        ("gone.png,river", "none of its 1 images is in the source"),
        ("", "no row has a label"),
    ],
)
def test_labels_that_could_be_misread_are_refused(photos, tmp_path, content, message):
    noise_image(50).save(photos / "b" / "01.png")
    (tmp_path / "t.csv").write_text(f"path,label\n{content}")
    with pytest.raises(SealegsError, match=message):
        read_truth(tmp_path / "t.csv", Folder(photos), SPECS)


def test_a_column_added_to_the_table_is_not_passed_over_for_the_predictions(photos, tmp_path):
    (tmp_path / "t.csv").write_text("path,label,zero_shot_label,mine\n00.png,river,river,forest")
    with pytest.raises(SealegsError, match="under label or mine"):
        read_truth(tmp_path / "t.csv", Folder(photos), SPECS)


@pytest.mark.parametrize("packed", [False, True])
def test_class_folders_hold_links_or_copies_under_any_name(photos, tmp_path, packed):
    for name in ("river", "Forest"):
        (tmp_path / "truth" / name).mkdir(parents=True)
    shutil.copy(photos / "a/01.png", tmp_path / "truth/river/00.png")
    (tmp_path / "truth/Forest/link.png").symlink_to(photos / "03.png")
    noise_image(99).save(tmp_path / "truth/river/06.png")
    source = open_source(shutil.make_archive(tmp_path / "p", "gztar", photos) if packed else photos)
    with pytest.warns(UserWarning, match="1 of the images .* not in the source, such as 'river/06.png'"):
        truth = read_truth(tmp_path / "truth", source, SPECS)
    assert {ids(source)[row]: code for row, code in truth.items()} == {
        "a/01.png": "river",
        "03.png": "forest",
    }


def test_true_labels_are_scored_and_change_no_row(sealegs):
    plain = sealegs(*CLASSIFY, "--copy-into", "sorted").out
    Path("t.csv").write_text("path,label\n" + "".join(f"{row['path']},river\n" for row in rows(plain)))
    share = np.mean([row["label"] == "river" for row in rows(plain)])
    for truth, accuracy in (("t.csv", f"{share:.1%}"), ("sorted", "100.0%")):
        scored = sealegs(*CLASSIFY, "--truth", truth)
        assert scored.out == plain
        assert "Accuracy on 12 images" in scored.err
        assert f"keel       {accuracy:>6}" in scored.err


def test_none_is_a_true_label_and_blank_rows_are_counted(photos, tmp_path):
    (tmp_path / "t.csv").write_text("path,label\n00.png,None\n03.png,none of these\n06.png,\n09.png,")
    with pytest.warns(UserWarning, match="2 rows of .* with no label will not be scored.*write `none`"):
        assert read_truth(tmp_path / "t.csv", Folder(photos), SPECS) == {0: None, 1: None}
    (tmp_path / "t.csv").write_text("path,label\n00.png,none")
    assert read_truth(tmp_path / "t.csv", Folder(photos), as_classes(["some", "None", "all"])) == {0: "None"}
