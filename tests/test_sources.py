import io
import os
import sys
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CLASSES, NAMES, ids, noise_image, rows, saved
from hypothesis import given
from hypothesis import strategies as st

from sealegs import Classifier, Folder, SealegsError, open_source
from sealegs.inputs.loose_files import read_paths

PNG = saved(noise_image(0))


@pytest.fixture(scope="module")
def classifier(model):
    return Classifier(CLASSES, "zero-shot", model)


@pytest.fixture
def files(photos):
    return {name: (photos / name).read_bytes() for name in Folder(photos).files}


def write_tar(path, files, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in files.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write_parquet(path, files):
    images = [{"bytes": content, "path": name} for name, content in files.items()]
    pq.write_table(pa.table({"image": images, "label": range(len(files))}), path, row_group_size=5)
    return path


def table_of(sealegs, *sources):
    return rows(
        sealegs("classify", *sources, "--classes", NAMES, "--method", "scp", "--set", "batch_size=5").out
    )


def by_path(table, prefix=""):
    return {row.pop("path").removeprefix(prefix): row for row in table}


def test_a_folder_lists_photos_in_order_and_counts_the_rest(classifier, tmp_path):
    photos = ["b.PNG", "a/z.png", "a b/é.png", os.fsdecode(b"\xff.png"), "bare"]
    for name in [*photos, "._b.png", ".cache/x.png", "@eaDir/b.png/thumb.jpg", "b.xmp"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(PNG)
    (tmp_path / "README").write_text("words")
    folder = Folder(tmp_path)
    result = classifier.predict(folder)
    assert result.paths == ["a b/é.png", "a/z.png", "b.PNG", "bare", "\\xff.png"]
    assert not any(result.errors)
    assert folder.skipped == {"hidden": 3, ".xmp": 1, "with no extension": 1}


def test_links_are_followed_and_odd_entries_cost_a_row(classifier, tmp_path, photos):
    (folder := tmp_path / "links").mkdir()
    for name, target in {"linked": photos / "b", "loop": folder, "up": "..", "dangling.jpg": "none"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.jpg")
    (folder / "zeros.jpg").symlink_to("/dev/zero")
    result = classifier.predict(Folder(folder))
    linked = [f"linked/c/{n:02}.png" for n in (2, 5, 8, 11)]
    assert result.paths == ["dangling.jpg", *linked, "pipe.jpg", "zeros.jpg"]
    assert [bool(error) for error in result.errors] == [True, False, False, False, False, True, True]


def test_folders_that_all_link_to_each_other_are_each_read_once(tmp_path):
    for one in range(14):
        (tmp_path / f"{one:02}").mkdir()
        (tmp_path / f"{one:02}/x.png").touch()
        for other in range(14):
            (tmp_path / f"{one:02}/to{other}").symlink_to(f"../{other:02}")
    assert Folder(tmp_path).files == [f"{number:02}/x.png" for number in range(14)]


def test_a_folder_with_no_images_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SealegsError, match=r"no images in the folder .*\(skipped: 1 .txt"):
        open_source(tmp_path)


@pytest.mark.parametrize("name", ["p.zip", "p.tar", "p.TGZ", "p.tar.xz", "p.parquet"])
def test_an_archive_gives_its_folders_rows_and_is_not_unpacked(sealegs, tmp_path, files, name):
    backwards = dict(reversed(files.items()))
    clutter = {"__MACOSX/._00.png": b"x", "00.json": b"{}"}
    if name.endswith("parquet"):
        write_parquet(name, backwards)
    elif name.endswith("zip"):
        write_zip(name, {**backwards, **clutter, "empty folder/": b""})
    else:
        mode = {"p.tar": "w", "p.TGZ": "w:gz", "p.tar.xz": "w:xz"}[name]
        write_tar(name, {f"./{path}": content for path, content in (backwards | clutter).items()}, mode)
    assert by_path(table_of(sealegs, name)) == by_path(table_of(sealegs, "photos"))
    assert {path.name for path in tmp_path.iterdir()} == {"photos", name}
    summary = sealegs("embed", name, "-o", "e.parquet").err
    assert ("Skipped 2 other files: 1 .json, 1 hidden." in summary) != name.endswith("parquet")


def test_shards_are_given_one_by_one_or_as_their_folder(sealegs, tmp_path):
    (tmp_path / "set").mkdir()
    write_tar("set/0.tar", {"0.jpg": PNG, "0.cls": b"3"})
    write_parquet("set/1.parquet", {None: PNG})
    pq.write_table(pa.table({"notes": ["none"]}), "set/metadata.parquet")
    assert [*by_path(table_of(sealegs, "set"))] == ["0.tar/0.jpg", "1.parquet/0"]
    named = table_of(sealegs, "set/1.parquet", "photos/00.png", "set/0.tar")
    assert [*by_path(named)] == ["set/1.parquet/0", "photos/00.png", "set/0.tar/0.jpg"]
    error = sealegs("embed", "set", "-o", "set/1.parquet", status=1).err
    assert "is also an input" in error


def test_bad_files_among_shards_cost_a_row_each(sealegs, tmp_path, files):
    (tmp_path / "set").mkdir()
    write_tar("set/a.tar", files)
    clean = table_of(sealegs, "set")
    for name in ("b.tar", "c.zip", "d.parquet", "bad.jpg", "README.md"):
        Path("set", name).touch()
    table = table_of(sealegs, "set")
    assert table[:12] == clean
    assert [row["path"] for row in table if row["error"]] == ["b.tar", "c.zip", "d.parquet", "bad.jpg"]
    assert "Skipped 1 other file: 1 .md." in sealegs("embed", "set", "-o", "e.parquet").err


def test_all_that_a_shell_finds_in_a_folder_is_a_source(sealegs, photos):
    (photos / "00.txt").write_text("a caption")
    (photos / "empty").mkdir()
    assert by_path(table_of(sealegs, *Path("photos").iterdir()), "photos/") == by_path(
        table_of(sealegs, "photos")
    )


@pytest.mark.parametrize("root", [".", ".mine"])
def test_what_find_lists_in_hidden_folders_is_skipped(tmp_path, root):
    names = ["", "/x.png", "/@eaDir/x.png/thumb.jpg", "/.Trash/old.jpg"]
    (tmp_path / root).mkdir(exist_ok=True)
    (tmp_path / "l.txt").write_text("".join(f"{root}{name}\0" for name in names))
    assert ids(open_source(tmp_path / "l.txt")) == [Path(root, "x.png").as_posix()]


def test_a_stretch_of_zeros_in_a_tar_is_not_passed_over(classifier, tmp_path):
    content = bytearray(
        write_tar(path := tmp_path / "p.tar", {f"{n}.png": bytes(512) for n in range(40)}).read_bytes()
    )
    content[1024 : 30 * 1024] = bytes(29 * 1024)
    path.write_bytes(content)
    result = classifier.predict(open_source(path))
    assert result.paths[:3] == ["0.png", "p.tar", "30.png"]
    assert "part of it is zeros" in result.errors[1]


def test_several_embedding_files_are_one_source(sealegs):
    for part in ("a", "b"):
        sealegs("embed", f"photos/{part}", "-o", f"{part}.parquet")
    assert len(table_of(sealegs, "a.parquet", "b.parquet")) == 8


@pytest.mark.parametrize("form", ["{}\n", "{}\r\n\r\n", "{}\0", ' "{}" \n', "./{}\n"])
def test_a_list_of_paths_in_a_file_or_on_standard_input(sealegs, monkeypatch, photos, files, form):
    (photos / "notes.xmp").touch()
    names = [f"photos/{name}" for name in [*reversed(files), "a", "notes.xmp"]]
    content = b"\xef\xbb\xbf" + "".join(map(form.format, names)).encode()
    Path("list.txt").write_bytes(content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    listed = table_of(sealegs, "list.txt")
    assert listed == table_of(sealegs, "-")
    assert [row["path"] for row in listed] == names[:-2]
    assert by_path(listed, "photos/") == by_path(table_of(sealegs, "photos"))


def test_a_list_may_sit_beside_its_images(classifier, photos):
    (photos / "list.txt").write_text("00.png\ngone.png\na/01.png")
    errors = classifier.predict(open_source(photos / "list.txt")).errors
    assert errors == [None, "No such file or directory", None]


@given(st.lists(st.text("aé /", min_size=1).filter(str.strip)), st.integers(1, 3000))
def test_any_paths_come_back_from_their_list(names, repeats):
    assert [*read_paths(io.BytesIO("\r\n".join(names * repeats).encode()), "it")] == names * repeats


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.txt", b"x" * 10**6, "a line of over 32 KiB"),
        ("l.txt", b"\n", "no images in"),
        ("x.zip", b"junk", "as a zip file"),
        ("x.tar", b"junk" * 999, "as a tar file"),
        ("x.tar.gz", b"", "as a tar file"),
    ],
    ids=range(5),
)
def test_a_source_that_cannot_be_read_is_refused_at_once(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SealegsError, match=message):
        open_source(tmp_path / name)


@pytest.mark.parametrize("damage", ["cut in a file", "cut between files", "header"])
def test_a_damaged_tar_keeps_its_first_rows_and_says_so(classifier, tmp_path, files, damage):
    path = write_tar(tmp_path / "p.tar", files)
    with tarfile.open(path) as archive:
        offset, content = archive.getmembers()[5].offset, path.read_bytes()
    rest = {"cut in a file": content[offset : offset + 600], "cut between files": b""}
    path.write_bytes(content[:offset] + rest.get(damage, b"junk" + content[offset + 4 :]))
    result = classifier.predict(open_source(path))
    assert [error is None for error in result.errors[:6]] == [True] * 5 + [False]
    assert "cut short or damaged" in result.errors[-1]


def test_joined_tars_are_read_to_the_end(tmp_path):
    one = write_tar(tmp_path / "1.tar", {"x.png": PNG}).read_bytes()
    (tmp_path / "both.tar").write_bytes(one * 2)
    assert ids(open_source(tmp_path / "both.tar")) == ["x.png", "x (2).png"]


@pytest.mark.parametrize("name", ["p.zip", "p.tar.gz", "p.parquet"])
@given(st.integers(0, 10**4), st.integers(1, 255))
def test_any_damage_gives_rows_or_a_message(classifier, tmp_path_factory, name, place, change):
    path, files = (
        tmp_path_factory.getbasetemp() / name,
        dict.fromkeys(["a.png", "b"], saved(noise_image(0, (4, 4)))),
    )
    writers = {"p.zip": write_zip, "p.parquet": write_parquet}
    content = bytearray(writers.get(name, lambda *given: write_tar(*given, "w:gz"))(path, files).read_bytes())
    content[place % len(content)] ^= change
    path.write_bytes(content)
    try:
        result = classifier.predict(open_source(path))
        outcome = all(
            (label is None) != (e is None) for label, e in zip(result.labels, result.errors, strict=True)
        )
    except SealegsError as error:
        outcome = name in str(error)
    assert outcome


def test_a_zip_name_in_utf8_needs_no_flag(tmp_path):
    path = write_zip(tmp_path / "p.zip", {"cafXX.png": PNG})
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))
    assert ids(open_source(path)) == ["café.png"]
    path.write_bytes(path.read_bytes().replace("café".encode(), "caféé".encode("cp437")))
    assert ids(open_source(path)) == ["caféé.png"]


def test_a_parquet_file_with_several_image_columns_asks_for_one(classifier, tmp_path):
    pq.write_table(pa.table({"left": [PNG, None], "right": [b"", PNG]}), path := tmp_path / "p.parquet")
    with pytest.raises(SealegsError, match="--image-column: left, right"):
        open_source(path)
    assert classifier.predict(open_source(path, image_column="left")).errors == [None, "the row has no image"]


@pytest.mark.parametrize("mode", [[], ["--online"], ["--method", "zero-shot"], ["--method", "scp"]])
def test_bad_files_change_no_other_row(sealegs, photos, mode):
    command = ["classify", "photos", "--classes", NAMES, "--no-cache", "--top-k", 4, *mode]
    clean = rows(sealegs(*command).out)
    for number in range(300):
        (photos / ["", "a", "b/c"][number % 3] / f"0{number}.jpg").write_bytes(PNG[: number % 100])
    table = rows(sealegs(*command).out)
    assert len(table) == 312
    assert [row for row in table if not row["error"]] == clean


ODD_NAMES = ["0.img", "Screenshot 10.15.32", "phone.dng", "photo.jpg_large"]


@pytest.mark.parametrize("kind", ["folder", "named", "zip", "tar", "tar.gz"])
def test_a_photo_is_known_by_its_first_bytes(classifier, tmp_path, kind):
    files = {**dict.fromkeys(ODD_NAMES, saved(noise_image(0, (400, 300)))), "z.cap": b"a caption"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    names = {
        "folder": lambda: [tmp_path],
        "named": lambda: [tmp_path / name for name in files],
        "zip": lambda: [write_zip(tmp_path / "p.zip", files)],
        "tar": lambda: [write_tar(tmp_path / "p.tar", files)],
        "tar.gz": lambda: [write_tar(tmp_path / "p.tar.gz", files, "w:gz")],
    }[kind]()
    result = classifier.predict(source := open_source(*names))
    assert [Path(path).name for path in result.paths] == ODD_NAMES
    assert result.errors == [None] * 4
    assert source.skipped == {".cap": 1}


def test_pipes_and_dead_links_that_a_shell_names_cost_a_row_each(classifier, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    for name in ("b.jpg", "c.tar", "socket"):
        os.mkfifo(tmp_path / name)
    for name in ("d.jpg", "e.zip"):
        (tmp_path / name).symlink_to("gone")
    result = classifier.predict(open_source(*sorted(tmp_path.iterdir())))
    assert [Path(path).name for path in result.paths] == ["a.png", "b.jpg", "c.tar", "d.jpg", "e.zip"]
    assert [bool(error) for error in result.errors] == [False, True, True, True, True]
    assert classifier.predict(open_source(tmp_path / "b.jpg")).errors == ["a pipe or a device, not a file"]


def test_a_pattern_that_no_shell_expanded(sealegs, files):
    Path("set[1]").mkdir()
    shards = [write_tar(f"set[1]/{number}.tar", files) for number in range(2)]
    assert table_of(sealegs, "set[1]/*.tar") == table_of(sealegs, *shards)
    assert (
        "no such folder or file: set[1]/*.zip"
        in sealegs("embed", "set[1]/*.zip", "-o", "e.parquet", status=1).err
    )


def test_a_zip_that_python_cannot_unpack_is_one_error(tmp_path, files):
    content = bytearray(write_zip(path := tmp_path / "p.zip", files).read_bytes())
    content[content.rindex(b"PK\1\2") + 10] = 9
    path.write_bytes(content)
    with pytest.raises(SealegsError, match="deflate64, which is not read; unpack it"):
        open_source(path)


def test_a_stray_image_under_another_name_does_not_hide_a_folders_archives(tmp_path):
    write_zip(tmp_path / "p.zip", {"a.png": PNG})
    (tmp_path / "cover.dat").write_bytes(PNG)
    assert [item.id for item in open_source(tmp_path).items()] == ["p.zip/a.png", "cover.dat"]


def image_cell(path=None):
    return {"bytes": PNG, "path": path}


@pytest.mark.parametrize(
    ("columns", "paths"),
    [
        ({"key": ["007", "002"], "jpg": [PNG, PNG]}, ["007", "002"]),
        ({"__key__": ["a", "b"], "image": [image_cell("own.png"), image_cell()]}, ["own.png", "b"]),
        ({"image": [image_cell("0.png")] * 3}, ["0.png", "0 (2).png", "0 (3).png"]),
        ({"images": [[image_cell()], [image_cell(), image_cell("x.png")]]}, ["0", "1/0", "x.png"]),
        ({"file_name": ["a", "b"], "frames": [[PNG, PNG], [PNG]]}, ["a/0", "a/1", "b"]),
        ({"images": [{"bytes": [PNG, PNG], "path": ["a", None]}]}, ["a", "0/1"]),
        ({"md5": [b"1234"], "images": [[PNG, PNG]]}, ["0/0", "0/1"]),
    ],
)
def test_each_image_in_a_parquet_file_has_a_row_and_a_path_of_its_own(classifier, tmp_path, columns, paths):
    pq.write_table(pa.table(columns), tmp_path / "p.parquet")
    result = classifier.predict(open_source(tmp_path / "p.parquet"))
    assert (result.paths, result.errors) == (paths, [None] * len(paths))


def test_a_list_as_powershell_writes_it(photos):
    (photos / "list.txt").write_bytes("00.png\r\né.png\r\n".encode("utf-16"))
    assert ids(open_source(photos / "list.txt")) == ["00.png", "é.png"]


def test_rows_after_a_damaged_parquet_file_are_found_by_their_numbers(photos, tmp_path):
    """Such a file gives fewer rows than it declares."""
    images = [{"bytes": saved(noise_image(seed)), "path": f"{seed}.png"} for seed in range(40)]
    pq.write_table(pa.table({"image": images}), file := tmp_path / "a.parquet", row_group_size=8)
    start, content = pq.read_metadata(file).row_group(2).column(0).dictionary_page_offset, file.read_bytes()
    file.write_bytes(content[:start] + bytes(64) + content[start + 64 :])
    source = open_source(file, photos)
    every = ids(source)
    assert len(every) < source.size
    assert [item.id for item in source.items_at([1, len(every) - 1])] == [every[1], every[-1]]
