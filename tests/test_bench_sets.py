"""Each layout, on a small tree made to its published structure."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import noise_image, vectors
from hypothesis import given
from hypothesis import strategies as st

from sealegs import SealegsError
from sealegs.bench.corruptions import NAMES, Corruption
from sealegs.bench.finding import DataFolders, MissingSetError
from sealegs.bench.layouts import LAYOUTS

pytestmark = pytest.mark.filterwarnings("ignore:.*as published")

# ImageNet's labels 0, 2, 6 and 10.
TENCH, SHARK, STINGRAY, BRAMBLING = "n01440764", "n01484850", "n01498041", "n01530575"


def touch(root, *files):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()


def find(root, name, **wanted):
    return DataFolders([root]).find(name, **wanted)


def named(found):
    return {file.name: found.classes[label] for file, label in zip(found.content, found.labels, strict=True)}


def test_class_folders_by_name_and_by_path(tmp_path):
    touch(tmp_path, "mine/sea_lake/x/1.JPG", "mine/forest/2.png", "mine/forest/.DS_Store", "mine/README.txt")
    for found in (find(tmp_path, "mine"), DataFolders().find(str(tmp_path / "mine"))):
        assert (found.name, named(found)) == ("mine", {"1.JPG": "sea_lake", "2.png": "forest"})


@pytest.mark.parametrize(
    ("name", "images", "split"),
    [
        ("caltech101", "caltech-101/101_ObjectCategories", "caltech-101/split_zhou_Caltech101.json"),
        ("cars", "stanford_cars", "stanford_cars/split_zhou_StanfordCars.json"),
        ("dtd", "dtd/images", "dtd/split_zhou_DescribableTextures.json"),
        ("eurosat", "eurosat/2750", "eurosat/split_zhou_EuroSAT.json"),
        ("flowers102", "oxford_flowers/jpg", "oxford_flowers/split_zhou_OxfordFlowers.json"),
        ("food101", "food-101/images", "food-101/split_zhou_Food101.json"),
        ("pets", "oxford_pets/images", "oxford_pets/split_zhou_OxfordPets.json"),
        ("sun397", "sun397/SUN397", "sun397/split_zhou_SUN397.json"),
        ("ucf101", "ucf101/UCF-101-midframes", "ucf101/split_zhou_UCF101.json"),
    ],
)
def test_coop_splits_give_their_test_rows_and_all_their_classes(tmp_path, name, images, split):
    touch(tmp_path / images, "z/1.jpg", "a/2.jpg", "a/train.jpg")
    rows = {"train": [["a/train.jpg", 1, "unseen"]], "test": [["z/1.jpg", 0, "zebra"], ["a/2.jpg", 2, "ant"]]}
    (tmp_path / split).write_text(json.dumps(rows), "utf-8-sig")
    for found in (find(tmp_path, name), DataFolders().find(str((tmp_path / split).parent))):
        assert (found.name, found.classes) == (name, ("zebra", "unseen", "ant"))
        assert named(found) == {"1.jpg": "zebra", "2.jpg": "ant"}


@pytest.mark.parametrize("name", ["pets", "cars", "eurosat", "aircraft"])
def test_a_users_own_class_folders_may_have_a_published_name(tmp_path, name):
    touch(tmp_path / name, "cat/1.jpg", "dog/2.jpg")
    with pytest.warns(UserWarning, match="read as class folders"):
        assert find(tmp_path, name).classes == ("cat", "dog")


def test_embeddings_with_no_labels_do_not_hide_their_folder(tmp_path):
    touch(tmp_path, "photos/cat/1.jpg", "photos/dog/2.jpg")
    pq.write_table(pa.table({"path": ["x"], "embedding": list(vectors(1))}), tmp_path / "photos.parquet")
    assert find(tmp_path, "photos").classes == ("cat", "dog")


def test_aircraft_has_its_own_lists(tmp_path):
    touch(folder := tmp_path / "fgvc_aircraft", "images/0034309.jpg", "images/1200001.jpg")
    (folder / "variants.txt").write_bytes(b"707-320\r\nCessna 172\r\nF/A-18\r\n\r\n")
    (folder / "images_variant_test.txt").write_text("0034309 Cessna 172\n1200001 F/A-18\n")
    assert named(find(tmp_path, "aircraft")) == {"0034309.jpg": "Cessna 172", "1200001.jpg": "F/A-18"}


@pytest.mark.parametrize(
    ("name", "folder", "labels"),
    [
        ("imagenet", "imagenet/images/val", [6, 10]),
        ("imagenet", "imagenet/val", [6, 10]),
        ("imagenet-sketch", "imagenet-sketch/images", [6, 10]),
        ("imagenet-sketch", "imagenet-sketch/sketch", [6, 10]),
        ("imagenet-a", "imagenet-adversarial/imagenet-a", [0, 1]),
        ("imagenet-a", "imagenet-a", [0, 1]),
        ("imagenet-r", "imagenet-rendition/imagenet-r", [0, 1]),
    ],
)
def test_imagenet_a_and_r_alone_are_scored_over_their_own_folders(tmp_path, name, folder, labels):
    touch(tmp_path / folder, f"{STINGRAY}/1.JPEG", f"{BRAMBLING}/2.JPEG", "README.txt")
    with pytest.warns(UserWarning, match=f"2 images here, and {LAYOUTS[name].size:,} as published"):
        found = find(tmp_path, name)
    assert named(found) == {"1.JPEG": "stingray", "2.JPEG": "brambling"}
    assert (found.labels.tolist(), len(found.classes)) == (labels, 2 if labels == [0, 1] else 1000)


@pytest.mark.parametrize("parent", ["imagenetv2", ""])
def test_imagenet_v2s_folders_are_numbers_not_text(tmp_path, parent):
    touch(tmp_path / parent / "imagenetv2-matched-frequency-format-val", "10/a.jpeg", "2/b.jpeg")
    assert named(find(tmp_path, "imagenet-v2")) == {"a.jpeg": "brambling", "b.jpeg": "great white shark"}


def test_imagenet_c_is_read_from_its_folders_and_not_corrupted_again(tmp_path):
    touch(tmp_path / "imagenet-c", f"fog/3/{TENCH}/a.JPEG", f"fog/5/{SHARK}/b.JPEG")
    found = find(tmp_path, "imagenet-c", corruption=Corruption("fog", 3))
    assert (named(found), found.already_corrupted) == ({"a.JPEG": "tench"}, True)
    with pytest.raises(SealegsError, match="--corrupt NAME:SEVERITY"):
        find(tmp_path, "imagenet-c")


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_missing_or_empty_set_shows_the_expected_layout(tmp_path, name):
    with pytest.raises(MissingSetError) as missing:
        find(tmp_path, name)
    (tmp_path / LAYOUTS[name].folders[0]).mkdir()
    with pytest.raises(SealegsError) as empty:
        find(tmp_path, name, corruption=Corruption("fog", 1))
    assert not isinstance(empty.value, MissingSetError)
    for error in (missing, empty):
        assert f"expected {LAYOUTS[name].folders[0]}/" in str(error.value)


@pytest.mark.parametrize(
    ("name", "files", "cause"),
    [
        ("imagenet", ["imagenet/val/ILSVRC2012_val_00000001.JPEG"], "not in a class folder"),
        ("imagenet-r", ["imagenet-r/goldfish/1.jpg"], "'goldfish' is not one of its classes"),
        ("mine", ["mine/train/cat/1.jpg", "mine/test/cat/1.jpg"], "splits, not classes"),
        ("cars", ["stanford_cars/cars_test/1.jpg", "stanford_cars/cars_train/1.jpg"], "No such file"),
        ("mine", ["mine/cat/1.jpg"], "at least two classes"),
        ("eurosat", ["eurosat/split_zhou_EuroSAT.json"], "must be JSON.*line 1 column 0"),
    ],
)
def test_a_wrong_layout_gets_its_cause(tmp_path, name, files, cause):
    touch(tmp_path, *files)
    with pytest.raises(SealegsError, match=f"{cause}.*; expected"):
        find(tmp_path, name)


def test_images_that_a_split_lists_must_be_there(tmp_path):
    touch(tmp_path, "dtd/images/a.jpg")
    rows = {"test": [["a.jpg", 0, "a"], ["b.jpg", 1, "b"]]}
    (tmp_path / "dtd/split_zhou_DescribableTextures.json").write_text(json.dumps(rows))
    with pytest.raises(SealegsError, match=r"1 of its 2 images are missing, such as .*b\.jpg"):
        find(tmp_path, "dtd")


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["test", "val"]), inner),
)
ROWS = st.lists(st.tuples(st.sampled_from(["a.jpg", "b.jpg", ""]), st.integers(-1, 2), st.text(max_size=1)))


@given(JSON | st.fixed_dictionaries({"test": ROWS}))
def test_any_split_file_gives_a_sound_set_or_a_message(tmp_path_factory, content):
    touch(root := tmp_path_factory.mktemp("split"), "dtd/images/a.jpg")
    (root / "dtd/split_zhou_DescribableTextures.json").write_text(json.dumps(content))
    try:
        found = find(root, "dtd")
    except SealegsError:
        return
    assert [found.classes[label] for label in found.labels] == [name for _, _, name in content["test"]]


def write_labelled(path, labels, model=None):
    table = pa.table({"path": ["x"] * len(labels), "embedding": list(vectors(len(labels))), "label": labels})
    pq.write_table(table.replace_schema_metadata({"model": model} if model else None), path)


def test_an_embedding_files_labels_are_names_or_lines_of_its_class_file(tmp_path):
    write_labelled(tmp_path / "names.parquet", ["river", "forest", "river"])
    write_labelled(tmp_path / "numbers.parquet", [1, 0, 1])
    (tmp_path / "numbers.classes.txt").write_text("forest\nriver\n")
    for name in ("names", "numbers", "numbers.parquet"):
        found = find(tmp_path, name)
        assert (found.classes, found.labels.tolist()) == (("forest", "river"), [1, 0, 1])


@pytest.mark.parametrize(
    ("labels", "cause"),
    [([0, 2], "label '2'"), ([0, -1], "label '-1'"), ([0, None], "none missing"), (["a", "c"], "label 'c'")],
)
def test_a_label_outside_the_classes_is_refused(tmp_path, labels, cause):
    write_labelled(tmp_path / "set.parquet", labels)
    (tmp_path / "set.classes.txt").write_text("a\nb\n")
    with pytest.raises(SealegsError, match=cause):
        find(tmp_path, "set")


def test_a_name_finds_the_form_that_serves_the_model_and_the_method(tmp_path):
    write_labelled(tmp_path / "set.parquet", ["a", "b"], "ViT-B/16")
    with pytest.raises(MissingSetError, match="is from another model"):
        find(tmp_path, "set", model="RN50")
    with pytest.raises(MissingSetError, match="holds only embeddings"):
        find(tmp_path, "set", images=True)
    touch(tmp_path, "set/a/1.png", "set/b/2.png", "set/b/3.png")
    assert [len(find(tmp_path, "set", **w)) for w in ({}, {"model": "RN50"}, {"images": True})] == [2, 3, 3]
    write_labelled(tmp_path / "set-rn50.parquet", ["a", "b"], "RN50")
    assert find(tmp_path, "set", model="RN50").name == "set-rn50"


@pytest.mark.parametrize("name", NAMES)
def test_each_corruption_changes_the_image_and_is_seeded(name):
    image, corruption = noise_image(0), Corruption(name, 3)
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (corruption.apply(image, seed=0) for _ in range(2))
    assert first.tobytes() == second.tobytes() != image.tobytes()
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002
    if "noise" in name or name == "glass_blur":
        assert corruption.apply(image, seed=1).tobytes() != first.tobytes()


@pytest.mark.parametrize(("size", "expected"), [((28, 14), (64, 32)), ((896, 448), (448, 224))])
def test_an_image_is_corrupted_at_a_short_side_of_32_to_224(size, expected):
    assert Corruption("contrast", 1).apply(noise_image(0, size), seed=0).size == expected


@pytest.mark.parametrize("text", ["fog", "fog:0", "fog:6", "smog:1", "fog:1.5", ""])
def test_a_wrong_corruption_lists_the_right_ones(text):
    with pytest.raises(SealegsError, match=r"NAME:SEVERITY.*gaussian_noise"):
        Corruption.parse(text)
