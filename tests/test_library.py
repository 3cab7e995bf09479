"""The library does all that the command does, each thing in one call."""

import doctest
import inspect
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import CLASSES, NAMES, embeddings, ids, noise_image
from test_sources import write_parquet, write_tar, write_zip

import sealegs
from sealegs import (
    Classifier,
    ClassSpec,
    Folder,
    Item,
    SealegsError,
    Source,
    TableWriter,
    Tally,
    open_source,
    score,
    write_class_folders,
    write_embeddings,
    write_report,
    write_table,
)


@pytest.fixture
def classifier(model):
    return Classifier(CLASSES, model=model)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).glob("*/*")}


def test_each_call_writes_what_the_command_writes(sealegs, classifier, photos):
    (photos / "broken.jpg").touch()
    Path("t.csv").write_text("path,label\n00.png,river\n03.png,forest\n06.png,none\n")
    flags = ["-o", "a.csv", "--top-k", 2, "--report", "a.html", "--copy-into", "a", "--truth", "t.csv"]
    summary = sealegs("classify", "photos", "--classes", NAMES, "--min-confidence", 0.4, *flags).err
    sealegs("embed", "photos", "-o", "a.parquet")

    result = classifier.fit_predict(images := Folder("photos")).withhold_below(0.4)
    write_table(result, "b.csv", top_k=2)
    write_report(result, images, "b.html", truth="t.csv")
    write_class_folders(result, images, "b")
    assert write_embeddings(images, "b.parquet", classifier.model).failed == 1
    for suffix in (".csv", ".html", ".parquet"):
        assert Path(f"b{suffix}").read_bytes() == Path(f"a{suffix}").read_bytes()
    assert contents("a") == contents("b") != {}
    assert str(score(result, images, "t.csv")) in summary
    assert str(Tally([result])) in summary


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_pieces_give_the_table_of_the_whole(classifier, tmp_path, suffix):
    images, tally = embeddings(600), Tally()
    write_table(whole := classifier.predict(images), tmp_path / f"whole{suffix}")
    with TableWriter(tmp_path / f"pieces{suffix}") as table:
        for piece in classifier.iter_predict(images):
            table.write(piece)
            tally.add(piece)
    read = pq.read_table if suffix == ".parquet" else Path.read_bytes
    assert read(tmp_path / f"pieces{suffix}") == read(tmp_path / f"whole{suffix}")
    assert str(tally) == str(Tally([whole]))


def test_a_table_whose_block_fails_replaces_nothing(classifier, tmp_path):
    (path := tmp_path / "t.parquet").write_text("old")
    with pytest.raises(ZeroDivisionError), TableWriter(path) as table:
        table.write(classifier.predict(embeddings(40_000))) or 1 / 0
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_result_in_a_notebook(model, tmp_path, monkeypatch):
    classes = [ClassSpec(name, background=place % 2) for place, name in enumerate(CLASSES)]
    result = Classifier(classes, model=model).fit_predict([*map(noise_image, range(300)), b"junk"])
    result = result.withhold_below(np.median(result.confidences))
    write_table(result, tmp_path / "t.parquet", top_k=1)
    assert result.to_arrow(top_k=1) == pq.read_table(tmp_path / "t.parquet")
    frame = result.to_pandas()
    assert list(frame) == ["path", "label", "confidence", "zero_shot_label", "error", "status"]
    assert frame["status"].tolist() == result.statuses
    assert set(result.statuses) == {"labelled", "none", "unsure", "failed"}
    assert [status != "labelled" for status in result.statuses] == (result.indices == -1).tolist()
    assert repr(result).startswith(f"<Result of 301 images, {result.statuses.count('labelled')} labelled, ")
    assert len(repr(result)) < 200
    assert pickle.loads(pickle.dumps(result)).labels == result.labels


def test_no_images_give_an_empty_table(classifier, tmp_path):
    write_table(result := classifier.predict([]), tmp_path / "t.csv")
    assert (repr(result), len(result.to_pandas()), result.indices.shape) == ("<Result of 0 images>", 0, (0,))
    assert (tmp_path / "t.csv").read_text().startswith("path,label,")


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (lambda files: files[1:], "has 12 rows, and these are 11 images"),
        (iter, "not an iterator"),
        (lambda files: "photos", r"Folder\(path\)"),
    ],
)
def test_other_images_than_the_results_are_refused(classifier, photos, tmp_path, images, cause):
    result = classifier.predict(files := sorted(photos.rglob("*.png")))
    for write, name in ((write_report, "r.html"), (write_class_folders, "sorted")):
        with pytest.raises(SealegsError, match=cause):
            write(result, images(files), tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]


def test_images_in_another_order_do_not_get_each_others_labels(classifier, photos, tmp_path):
    result = classifier.predict(files := sorted(photos.rglob("*.png")))
    (truth := tmp_path / "t.csv").write_text("path,label\n00.png,river\n")
    for call, name in ((write_class_folders, "sorted"), (write_report, "r.html"), (score, truth)):
        with pytest.raises(SealegsError, match="not the result's images"):
            call(result, files[::-1], tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["photos", "t.csv"]

    result = classifier.predict(blobs := [file.read_bytes() for file in files])
    with pytest.warns(UserWarning, match="left 12 of the labelled images out"):
        write_class_folders(result, blobs[::-1], tmp_path / "sorted")
    assert not contents(tmp_path / "sorted")


def test_none_in_a_list_of_true_labels_is_explained(classifier):
    result = classifier.predict(images := embeddings(3))
    with pytest.warns(UserWarning, match="give a dict"):
        assert score(result, images, ["forest", None, None]).images == 3


def test_a_table_of_no_pieces_is_a_table_and_a_tally_is_none(classifier, tmp_path):
    with TableWriter(tmp_path / "t.parquet"):
        pass
    assert pq.read_table(tmp_path / "t.parquet") == classifier.predict([]).to_arrow()
    with pytest.raises(SealegsError, match="needs a Result, not Tally"):
        write_table(Tally(), tmp_path / "t.csv")


def test_threads_may_take_turns_at_one_run(model, photos):
    pieces = Classifier(CLASSES, model=model, cache=True).iter_predict(Folder(photos))
    with ThreadPoolExecutor(1) as other:
        first = other.submit(next, pieces).result()
        assert len(first) + sum(map(len, pieces)) == 12


def test_a_clone_starts_afresh_and_a_copy_goes_on(model):
    def new():
        return Classifier(CLASSES, "scp", model, seed=3, batch_size=5, alpha=9)

    (used := new()).step(embeddings(12))
    clone, copy = used.clone(), used.copy()
    later = embeddings(9, seed=1)
    expected = used.step(later).probabilities
    np.testing.assert_array_equal(copy.step(later).probabilities, expected)
    np.testing.assert_array_equal(clone.step(later).probabilities, new().step(later).probabilities)


def test_images_that_are_encoded_once_serve_classifiers_that_need_no_more(
    classifier, model, other_model_folder
):
    encoded = classifier.encode(images := [noise_image(0), b"junk", noise_image(1)])
    other = Classifier(["cat", "dog"], "scp", model)
    assert other.predict(encoded).to_arrow() == other.predict(images).to_arrow()
    for settings, cause in [
        ({"method": "zero", "model": model}, "without the views"),
        ({"model": other_model_folder}, "made by the model"),
    ]:
        with pytest.raises(SealegsError, match=cause):
            Classifier(CLASSES, **settings).predict(encoded)


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "parquet", "several"])
def test_an_item_is_opened_again_by_its_id(photos, tmp_path, kind):
    files = {name: (photos / name).read_bytes() for name in Folder(photos).files}
    names = {
        "folder": [photos],
        "zip": [write_zip(tmp_path / "p.zip", files)],
        "tar": [write_tar(tmp_path / "p.tgz", files, "w:gz")],
        "parquet": [write_parquet(tmp_path / "p.parquet", files)],
        "several": [tmp_path / "p.zip", photos],
    }[kind]
    found = [open_source(*names).item(id) for id in reversed(ids(open_source(*names)))]
    assert [item.read() for item in found[:12]] == [*reversed(files.values())]
    with pytest.raises(SealegsError, match=r"has no image '\.\./p\.zip'"):
        open_source(*names).item("../p.zip")


class Blobs(Source):
    def __init__(self, path):
        self.path = path

    def items(self):
        for (name,) in self.query("SELECT name FROM photos ORDER BY name"):
            yield Item(name, partial(self.read, name))

    def read(self, name):
        return self.query("SELECT content FROM photos WHERE name = ?", name)[0][0] or 1 / 0

    def query(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as database:
            return database.execute(statement, values).fetchall()


def test_a_users_stamp_saves_a_read_and_hides_no_change(model, photos, tmp_path):
    blobs, reads = {name: (photos / name).read_bytes() for name in Folder(photos).files}, []
    etags = dict.fromkeys([*blobs][1:], "first")

    def item(name):
        return Item(
            name, lambda: reads.append(name) or blobs[name], stamp=lambda: f"https://bucket {etags[name]}"
        )

    classifier, items = Classifier(CLASSES, model=model, cache=True), [*map(item, blobs)]
    expected = classifier.predict(items)
    reads.clear()
    result = classifier.predict(items)
    np.testing.assert_array_equal(result.probabilities, expected.probabilities)
    assert reads == ["00.png"]
    assert b"bucket" not in classifier.model.cache.file.read_bytes()
    blobs["03.png"], etags["03.png"] = blobs["00.png"], "second"
    with pytest.warns(UserWarning, match="left 1 of .* 03.png: it has changed"):
        write_class_folders(result, items, tmp_path / "sorted")


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"items": lambda _: [Item(7, bytes)]}, "id must be a str, not int"),
        ({"items": lambda _: [("a", b"")]}, "must yield Item"),
        ({"items": lambda _: [], "size": lambda _: 0}, "size must be a whole number"),
        ({"items": lambda _: [Item("a", Path)]}, "gave a path"),
    ],
)
def test_a_mistake_in_a_new_source_is_named(classifier, members, cause):
    source = type("Mine", (Source,), members)()
    with pytest.raises(SealegsError, match=cause):
        Tally([classifier.predict(source)]).files.check_some_read({})


def test_a_new_kind_of_source_needs_only_its_items(model, photos, tmp_path):
    with closing(sqlite3.connect(tmp_path / "p.db")) as database, database:
        database.execute("CREATE TABLE photos (name, content)")
        blobs = [(name, (photos / name).read_bytes()) for name in Folder(photos).files]
        database.executemany("INSERT INTO photos VALUES (?, ?)", [*blobs, ("z", None)])
    classifier = Classifier(CLASSES, model=model, cache=True)
    expected = classifier.clone().fit_predict(Folder(photos))
    result = classifier.fit_predict(source := Blobs(tmp_path / "p.db"))
    assert result.to_arrow()[:12] == expected.to_arrow()
    assert result.errors[12] == "division by zero"
    assert Tally([result]).files.from_cache == 12
    write_class_folders(result, source, tmp_path / "from blobs")
    write_class_folders(expected, Folder(photos), tmp_path / "from files")
    assert contents(tmp_path / "from blobs") == contents(tmp_path / "from files")
    write_report(result, source, tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text().count("<img") >= 8


@pytest.mark.parametrize("name", sealegs.__all__)
def test_each_public_name_is_explained_with_an_example(name):
    text = inspect.getdoc(thing := getattr(sealegs, name))
    examples = doctest.DocTestParser().get_examples(text)
    assert examples
    for example in examples:
        compile(example.source, name, "exec")
    if inspect.isfunction(inspect.unwrap(thing)):
        assert "Raises:" in text
        assert [word for word in inspect.signature(thing).parameters if word not in text] == []
