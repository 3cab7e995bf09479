import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, NAMES, SEALEGS, noise_image, rows, saved
from PIL import Image

from sealegs import Cache, Classifier, Folder, SealegsError, load_model, open_source
from sealegs.inputs import source
from sealegs.model import workers
from sealegs.model.image import ImageEncoder

pytestmark = pytest.mark.usefixtures("two_threads")

CLASSIFY = ["classify", "photos", "--classes", NAMES]


@pytest.fixture
def encoded(monkeypatch):
    """The number of images in each call of the encoder."""
    counts, standardise = [], ImageEncoder.standardise
    monkeypatch.setattr(
        ImageEncoder, "standardise", lambda self, crops: counts.append(len(crops)) or standardise(self, crops)
    )
    return counts


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(source, "_SETTLED_NANOSECONDS", 0)


def test_a_second_run_reads_no_file_and_gives_the_same_table(sealegs, encoded, settled, monkeypatch):
    first = sealegs(*CLASSIFY)
    monkeypatch.setattr(source.Item, "load", None)
    second = sealegs(*CLASSIFY)
    other_classes = sealegs("classify", "photos", "--classes", "cat,dog")
    assert sum(encoded) == 12
    assert second.out == first.out
    assert "12 of them from the cache" in other_classes.err


def test_moved_and_copied_files_are_not_encoded_again(sealegs, photos, encoded):
    shutil.copy(photos / "00.png", photos / "00 copy.png")
    sealegs(*CLASSIFY)
    photos.rename("moved")
    shutil.make_archive("packed", "zip", "moved")
    for name in ("moved", "packed.zip"):
        sealegs("embed", name, "-o", "e.parquet")
    assert sum(encoded) == 12


@pytest.mark.parametrize("clock", ["settled", None])
def test_a_changed_file_is_encoded_again_even_with_its_old_size_and_date(request, sealegs, photos, clock):
    clock and request.getfixturevalue(clock)
    noise_image(20).save(path := photos / "x.bmp")
    before, old = sealegs(*CLASSIFY).out, path.stat()
    noise_image(21).save(path)
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    after = sealegs(*CLASSIFY)
    assert "12 of them from the cache" in after.err
    assert rows(after.out)[-1] != rows(before)[-1]


def test_each_model_and_feature_has_its_own_entries(sealegs, other_model_folder, encoded):
    sealegs(*CLASSIFY)
    assert "from the cache" not in sealegs(*CLASSIFY, "--model", other_model_folder).err
    encoded.clear()
    views = [*CLASSIFY, "--method", "zero-shot", "--set", "views=3"]
    assert sealegs(*views).out == sealegs(*views).out
    assert sum(encoded) == 12 * 2


def test_it_is_shown_moved_cleared_and_turned_off(sealegs, cache_folder):
    sealegs(*CLASSIFY, "--no-cache")
    assert "0.0 MB" in sealegs("cache").out
    assert not cache_folder.exists()
    sealegs(*CLASSIFY)
    assert cache_folder.stat().st_mode & 0o077 == 0
    assert " 12  " in sealegs("cache").out
    shutil.move(cache_folder, "elsewhere")
    assert "12 of them from" in sealegs(*CLASSIFY, "--cache", "elsewhere").err
    Path("elsewhere/mine.txt").touch()
    sealegs("cache", "clear", "--cache", "elsewhere")
    assert [path.name for path in Path("elsewhere").iterdir()] == ["mine.txt"]


def test_a_damaged_cache_says_how_to_mend_it(sealegs):
    sealegs(*CLASSIFY)
    Cache().file.write_bytes(b"junk" * 999)
    assert "sealegs cache clear" in sealegs(*CLASSIFY, status=1).err
    sealegs("cache", "clear")
    sealegs(*CLASSIFY)


def test_the_library_and_the_command_share_the_cache_of_files(sealegs, model, photos, encoded):
    sealegs(*CLASSIFY)
    classifier = Classifier(CLASSES, model=model.name, device="cpu")
    for images in (sorted(photos.rglob("*.png")), Folder(photos), open_source(photos)):
        classifier.predict(images)
    assert sum(encoded) == 12


def test_images_in_memory_are_not_kept(model):
    Classifier(CLASSES, model=model, cache=True).step([noise_image(0), saved(noise_image(1))])
    assert stored() == 0


@pytest.mark.parametrize("choice", [False, True, "own", Path("own"), Cache("own")])
@pytest.mark.parametrize("taker", ["classifier", "loaded classifier", "model", "shared model", "source"])
def test_cache_means_the_same_everywhere(model, photos, monkeypatch, cache_folder, choice, taker):
    monkeypatch.chdir(photos.parent)
    Classifier(CLASSES, model=model).save("state")
    classifier = {
        "classifier": lambda: Classifier(CLASSES, model=model.name, cache=choice),
        "loaded classifier": lambda: Classifier.load("state", cache=choice),
        "model": lambda: Classifier(CLASSES, model=load_model(model.name, cache=choice)),
        "shared model": lambda: Classifier(CLASSES, model=model, cache=choice),
        "source": lambda: Classifier(CLASSES, model=model),
    }[taker]()
    classifier.clone().predict(open_source(photos, cache=choice if taker == "source" else None))
    assert (stored(), stored("own")) == {False: (0, 0), True: (12, 0)}.get(choice, (0, 12))
    assert cache_folder.exists() == (choice is True)


def test_a_default_cache_that_cannot_be_made_costs_only_time(model, photos, monkeypatch):
    monkeypatch.setenv("SEALEGS_CACHE", str(photos / "00.png" / "cache"))
    with pytest.warns(UserWarning, match="going on with no cache") as caught:
        assert not any(Classifier(CLASSES, model=model.name).predict(Folder(photos)).errors)
    assert len(caught) == 1


@pytest.mark.parametrize("mode", [[], ["--online"], ["--method", "zero-shot"]])
@pytest.mark.parametrize("images", [3, 9])
def test_a_stopped_run_goes_on_to_the_same_table(sealegs, encoded, monkeypatch, mode, images):
    command = [*CLASSIFY, *mode, "--top-k", 4, "-o"]
    sealegs(*command, "whole.csv", "--no-cache")
    counting = ImageEncoder.standardise
    encoded.clear()
    with monkeypatch.context() as patch:
        # With two threads, the first image could be the one that fails.
        patch.setattr(workers, "cores", lambda: 1)
        patch.setattr(ImageEncoder, "standardise", lambda *a: 1 / (len(encoded) < images) and counting(*a))
        with pytest.raises(ZeroDivisionError):
            sealegs(*command, "t.csv")
    assert "from the cache" in sealegs(*command, "t.csv").err
    assert Path("t.csv").read_text() == Path("whole.csv").read_text()


@pytest.fixture
def long_run(sealegs, photos, model):
    for number in range(12, 600):
        noise_image(number).save(photos / f"{number}.png")
    return [*SEALEGS, *CLASSIFY, "--model", model.name, "--device", "cpu"]


def stored(folder=None):
    return sum(images for *_, images in Cache(folder).contents())


def test_after_sigkill_two_runs_share_the_cache_and_leave_no_litter(sealegs, long_run, tmp_path):
    slowly = (
        "import sys, time, sealegs.cli, sealegs.inputs.source as i; load = i.Item.load\n"
        "i.Item.load = lambda item: time.sleep(0.05) or load(item)\n"
        "sys.exit(sealegs.cli.main())"
    )
    with subprocess.Popen([sys.executable, "-c", slowly, *long_run[len(SEALEGS) :], "-o", "0.csv"]) as killed:
        while not stored() and killed.poll() is None:
            time.sleep(0.01)
        killed.kill()
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "0.csv").exists()
    runs = [subprocess.Popen([*long_run, "-o", f"{number}.csv"]) for number in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert stored() == 600
    assert {path.name for path in tmp_path.iterdir()} == {"photos", "0.csv", "1.csv"}
    never_stopped = [row["label"] for row in rows(sealegs(*CLASSIFY, "--no-cache").out)]
    assert all(
        [row["label"] for row in rows(Path(f"{n}.csv").read_text())] == never_stopped for n in range(2)
    )


@pytest.mark.parametrize(
    ("room", "more", "message"),
    [
        (8 * 16384, [], "cannot use the cache"),
        (20_000, ["--no-cache"], "set TMPDIR"),
        (2_000, ["--no-cache", "--online"], "File too large: kept.csv"),
    ],
)
def test_a_full_disk_is_named_and_loses_nothing(
    sealegs, long_run, tmp_path, monkeypatch, room, more, message
):
    monkeypatch.setattr("sealegs.inputs.feature_store._SECONDS_BETWEEN_COMMITS", 0)
    Path("kept.csv").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        [line] = sealegs(*CLASSIFY, *more, "-o", "kept.csv", status=1).err.splitlines()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message in line
    assert Path("kept.csv").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"photos", "kept.csv"}
    assert (stored() > 0) == (not more)


def edit_cache(statement, *values):
    with closing(sqlite3.connect(Cache().file)) as database, database:
        return database.execute(statement, values).fetchall()


@pytest.mark.parametrize("damage", [bytes(8), b"\x7f" * 8, b"\xff" * 8])
def test_a_damaged_vector_is_encoded_again(sealegs, encoded, settled, damage):
    clean = sealegs(*CLASSIFY).out
    [(content,)] = edit_cache("SELECT content FROM features WHERE rowid = 3")
    edit_cache("UPDATE features SET content = ? WHERE rowid = 3", damage + content[8:])
    assert sealegs(*CLASSIFY).out == sealegs(*CLASSIFY).out == clean
    assert sum(encoded) == 13


def test_any_overwritten_sector_gives_the_clean_table_or_names_the_cache(model, photos, settled):
    def outcome():
        try:
            return classifier.predict(open_source(photos, cache=Cache())).probabilities.tobytes()
        except SealegsError as error:
            return clean if "cannot use the cache" in str(error) else str(error)

    classifier = Classifier(CLASSES, "zero-shot", model)
    clean, whole = outcome(), Cache().file.read_bytes()
    in_use = [start for start in range(0, len(whole), 512) if any(whole[start : start + 512])]
    others = [whole[start : start + 512] for start in in_use[::4]]
    for start in in_use:
        for sector in (bytes(512), b"\xff" * 512, np.random.default_rng(start).bytes(512), *others):
            Cache().file.write_bytes(whole[:start] + sector + whole[start + 512 :])
            assert outcome() == clean


def test_a_version_1_cache_is_kept_but_for_what_its_decoder_got_wrong(sealegs, photos, encoded, settled):
    Image.fromarray(np.asarray(noise_image(0).convert("L")).astype(np.uint16) * 16).save(photos / "deep.png")
    whole = saved(noise_image(0, (400, 300)), "JPEG")
    (photos / "lost.jpg").write_bytes(lost := whole[:2000] + b"\xff\xd9")
    clean = sealegs(*CLASSIFY).out
    # Version 1 had no checksums, and a vector for the lost picture too. Another is damaged here.
    edit_cache("UPDATE kinds SET settings = replace(settings, ', 2)', ', 1)')")
    edit_cache("UPDATE features SET content = substr(content, 1, 64)")
    edit_cache("UPDATE stamps SET digest = substr(digest, 1, 16)")
    edit_cache(
        "INSERT INTO features SELECT kind, ?, layout, content FROM features LIMIT 1", source.digest(lost)
    )
    edit_cache("UPDATE features SET content = zeroblob(64) WHERE rowid = 2")
    encoded.clear()
    assert sealegs(*CLASSIFY).out == sealegs(*CLASSIFY).out == clean
    assert sum(encoded) == 2


@pytest.mark.parametrize("emptied", [lambda: Cache().clear(), lambda: shutil.rmtree(Cache().folder)])
def test_a_run_outlives_the_emptying_of_its_cache(sealegs, monkeypatch, emptied):
    monkeypatch.setattr("sealegs.inputs.feature_store._SECONDS_BETWEEN_COMMITS", 0)
    clean, load = sealegs(*CLASSIFY, "--no-cache").out, source.Item.load
    monkeypatch.setattr(
        source.Item, "load", lambda one: (one.path == "b/c/02.png" and emptied()) or load(one)
    )
    assert sealegs(*CLASSIFY).out == clean
    assert 4 <= stored() < 12
