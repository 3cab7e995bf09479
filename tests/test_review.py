"""A review's files, its undoing and its routes, with no browser."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, embeddings, noise_image, saved
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from starlette.testclient import TestClient
from test_sources import write_parquet
from test_teaching import groups, names

from sealegs import Classifier, ClassSpec, Embeddings, Folder, Review, SealegsError, open_source, read_answers
from sealegs.inputs.spellings import Spellings
from sealegs.reviewing.answer_file import UNANSWERED, AnswerFile
from sealegs.server.review.routes import create_app

pytestmark = pytest.mark.filterwarnings("ignore::sealegs.WeakMatchWarning")
ANSWERS, STORED = Path("answers.csv"), Path(__file__).parent / "stored"


@pytest.fixture
def start(model, photos, monkeypatch):
    monkeypatch.chdir(photos.parent)

    def call(classes=CLASSES, source="photos", **keywords):
        return Review(Classifier(classes, model=model), open_source(source), ANSWERS, **keywords)

    return call


def test_labels_that_are_worked_out_again_from_notes_are_those_of_predict(model):
    (x, labels), keel, notes = groups(), Classifier(CLASSES, model=model), {}
    [chunk] = Embeddings(x).stored_chunks(model, keel.features)
    for count, learned in [(0, 100), (4, 0), (9, 0), (9, 240)]:
        keel.fit(Embeddings(x[:learned])).teach(Embeddings(x[:count]), names(labels[:count]))
        again, expected = keel.labeller.label(chunk, notes=notes), keel.predict(Embeddings(x))
        np.testing.assert_allclose(again.probabilities, expected.probabilities, atol=1e-4)
    assert keel.forget(Embeddings(x[2:20])).answer_count == 2


def test_a_long_list_encodes_only_the_class_that_changed(model, monkeypatch):
    many, encoded, in_parts = [f"thing {number}" for number in range(30)], [], model.parts[0].text._in_parts
    expected = Classifier([*many[1:], "lake"], model=model).method.class_embeddings
    Classifier(CLASSES, model=model)
    keel = Classifier(many, model=model)
    monkeypatch.setattr(
        model.parts[0].text, "_in_parts", lambda texts: encoded.extend(texts) or in_parts(texts)
    )
    np.testing.assert_allclose(
        keel.with_classes([*many[1:], "lake"]).method.class_embeddings, expected, atol=1e-5
    )
    assert encoded
    assert all("lake" in text for text in encoded)


def test_the_users_own_rows_and_columns_are_kept_even_if_added_meanwhile(start):
    ANSWERS.write_text(
        "My notes\nwho;Label;Path\nme;River;00.png\nlater;;03.png\nnot here;;gone.png\n", "utf-16"
    )
    with start() as review:
        review.wait()
        first = review.answer({1: "forest", 2: None})
        with ANSWERS.open("a") as file:
            file.write("by hand;highway;09.png\n")
        review.answer({0: "forest"})
        assert review.undo(first) == [1, 2]
        assert review.wait().answers == 2
        expected = "My notes\nwho;Label;Path\nnot here;;gone.png\n"
        expected += "by hand;highway;09.png\nme;forest;00.png\nlater;;03.png\n"
        assert ANSWERS.read_text() == expected
        ANSWERS.write_text(broken := expected.replace("highway", "hiway"))
        assert "line 4" in review.status().error
        with pytest.raises(SealegsError, match="nearest is 'highway'"):
            review.answer({5: "river"})
        assert ANSWERS.read_text() == broken


def test_undo_leaves_what_another_tab_has_answered_since(start):
    with start() as review:
        review.wait()
        ours, theirs = review.answer({0: "river", 1: "river"}), review.answer({1: "forest"})
        assert review.undo(ours) == [0]
        assert review.undo(ours) == review.undo("unknown") == []
        review.wait()
        assert [card.status for card in review.cards([0, 1])] == ["labelled", "taught"]
        assert (review.undo(theirs), review.cards([1])[0].label) == ([1], "river")


def test_checks_are_undone_as_answers_are_and_can_become_answers(start):
    with start() as review:
        review.wait()
        ours, _ = review.check(0, "river"), review.check(0, "forest")
        assert (review.undo(ours), review.undo(review.check(1, None))) == ([], [1])
        changes = review.teach_checks()
        assert (review.wait().checks, review.score(), review.cards([0])[0].label) == (0, None, "forest")
        assert [*map(review.undo, changes)] == [[0], [0]]
        assert (review.wait().answers, review.score().images) == (0, 1)


def test_a_class_with_answers_in_the_loaded_state_is_reworded_but_not_renamed(model, photos, tmp_path):
    loaded = Classifier(CLASSES, model=model).teach([photos / "00.png"], ["river"])
    with Review(loaded, Folder(photos), tmp_path / "a.csv") as review:
        with pytest.raises(SealegsError, match="only be reworded"):
            review.change_class("river", ClassSpec("stream"))
        review.change_class("river", ClassSpec("river", ["stream"]))
        assert review.wait().views["taught"] == 1


def test_it_counts_and_lists_the_other_labels_that_an_answer_changed(start):
    with start() as review:
        review.wait()
        before = review.cards(range(12))
        review.answer(dict.fromkeys(range(4), next(name for name in CLASSES if name != before[0].label)))
        status, after = review.wait(), review.cards(range(12))
        moved = [row for row in range(4, 12) if after[row].label != before[row].label]
        assert (sorted(review.rows("moved")), status.views["moved"]) == (moved, len(moved)) != ([], 0)
        assert [after[row].was for row in moved] == [before[row].label for row in moved]
        confidences = [after[row].confidence for row in review.rows()]
        assert confidences == sorted(confidences)
        assert {*status.questions} <= {*range(4, 12)}


def test_changed_classes_count_again_for_the_same_list_even_if_a_renaming_was_cut_off(start):
    with start() as review:
        review.wait()
        review.answer({0: "river"})
        review.check(1, "river")
        with pytest.raises(SealegsError, match="has answers"):
            review.change_class("river", None)
        with pytest.raises(SealegsError, match="too long"):
            review.change_class(None, ClassSpec("long " * 150))
        unrenamed = ANSWERS.read_bytes()
        review.change_class("river", ClassSpec("=stream", ["a_brook"]))
    ANSWERS.write_bytes(unrenamed)
    with start() as review:
        review.wait()
        assert (review.classes[1], review.cards([0])[0].label) == (
            ClassSpec("=stream", ["a brook"]),
            "=stream",
        )
        assert review.score().images == 1
    with pytest.raises(SealegsError, match=r"not one of the classes.*--classes-file answers\.classes\.json"):
        start(["forest", "river"])


def test_a_review_of_version_1_goes_on(start):
    shutil.copytree(STORED / "review-v1", ".", dirs_exist_ok=True)
    with start(["forest", "river"]) as review:
        status = review.wait()
        assert [spec.label for spec in review.classes] == ["forest", "stream", "lake"]
        assert (status.answers_of, status.answers, status.checks) == ({"stream": 1, "lake": 1}, 3, 1)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "parquet"])
def test_any_image_of_an_archive_is_read_in_any_order(photos, tmp_path, kind):
    files = {name: (photos / name).read_bytes() for name in Folder(photos).files}
    packed = (
        write_parquet(tmp_path / "p.parquet", files)
        if kind == "parquet"
        else shutil.make_archive(tmp_path / "p", kind, photos)
    )
    source = open_source(photos / "a", packed)
    expected, access = [item.load() for item in source.items()], source.random_access()
    assert [access.read(row) for row in reversed(range(access.size))] == expected[::-1]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    st.lists(
        st.dictionaries(st.integers(0, 4), st.sampled_from(["none", "-a, b", None, UNANSWERED])), max_size=4
    )
)
def test_what_is_saved_is_what_labels_reads(tmp_path_factory, changes):
    folder, classes, expected = tmp_path_factory.mktemp("odd"), ["none", "-a, b"], {}
    for name in ("=1.png", " 2.png", '3,"x".png', "4\nß.png", "5.png "):
        (folder / name).write_bytes(saved(noise_image(0)))
    source, spellings = Folder(folder), Spellings([*map(ClassSpec, classes)])
    file = AnswerFile(folder / "answers.csv", source)
    for change in changes:
        file.change(change, source.files.__getitem__, spellings)
        expected = {row: label for row, label in (expected | change).items() if label is not UNANSWERED}
    assert file.labels == expected
    if expected:
        images, labels = read_answers(file.path, source, classes)
        assert dict(zip(images.rows, labels, strict=True)) == expected


def test_images_with_no_paths_end_in_an_error_that_says_so(model, tmp_path):
    review = Review(Classifier(CLASSES, model=model), embeddings(5), tmp_path / "a.csv")
    with review, pytest.raises(SealegsError, match="needs a path"):
        review.wait()


def test_the_routes_have_the_services_guards_and_open_only_the_sources_images(start):
    with start() as review, TestClient(create_app(review, "secret"), "http://127.0.0.1") as client:
        review.wait()
        assert [client.get(path).status_code for path in ("/", "/main.js", "/ready", "/status")] == [
            200
        ] * 3 + [401]
        assert "default-src 'none'" in client.get("/").headers["content-security-policy"]
        client.headers["Authorization"] = "Bearer secret"
        base, body = f"/{client.get('/status').json()['start']}", {"rows": [0], "label": "river"}
        assert Image.open(io.BytesIO(client.get(f"{base}/pictures/0").content)).format == "JPEG"
        for status, reply in [
            (403, client.post(f"{base}/answer", json=body, headers={"Origin": "http://elsewhere.test"})),
            (403, client.get(f"{base}/pictures/0", headers={"Sec-Fetch-Site": "cross-site"})),
            (409, client.post("/earlier/answer", json=body)),
            (404, client.get(f"{base}/pictures/12")),
            (404, client.get(f"{base}/pictures/00.png")),
            (404, client.post(f"{base}/_folder", json={})),
            (422, client.post(f"{base}/answer", json=body | {"rows": [0, -1]})),
            (422, client.post(f"{base}/answer", json=body | {"label": "lake"})),
            (422, client.post(f"{base}/answer", content=b"[")),
            (422, client.post(f"{base}/write_class_folders", json={"name": "../out", "link": False})),
            (413, client.post(f"{base}/answer", content=json.dumps({"rows": [0] * 2**21}))),
        ]:
            assert reply.status_code == status, reply.text
    assert not ANSWERS.exists()


def test_the_command_needs_a_token_off_loopback_and_a_method_that_can_be_taught(sealegs):
    command = ["review", "photos", "--classes", "a,b"]
    assert "needs a token" in sealegs(*command, "--host", "0.0.0.0", status=1).err
    assert "cannot be taught" in sealegs(*command, "--method", "tda", status=1).err
    assert "cannot hold both" in sealegs(*command, "--truth", "answers.csv", status=1).err
