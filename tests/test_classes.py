import csv
import io
import json

import numpy as np
import pytest
from helpers import CLASSES, embeddings
from hypothesis import given
from hypothesis import strategies as st

from sealegs import Classifier, ClassSpec, SealegsError, read_classes
from sealegs.inputs.classes import as_classes, split_names
from sealegs.inputs.sheets import read_text

NAME_LISTS = st.lists(st.from_regex(r"[a-zé(]+([ ,/'-][a-z)]+)?", fullmatch=True), min_size=2, max_size=5)


def labels(classes):
    return [spec.label for spec in classes]


@given(
    NAME_LISTS, st.sampled_from(["\n", "\r\n", "\r", " \n\n\t", "\u00a0\n"]), st.sampled_from(["", "\ufeff"])
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path_factory, names, ending, mark):
    path = tmp_path_factory.getbasetemp() / "classes.txt"
    path.write_bytes((mark + ending.join(names) + ending).encode())
    assert labels(read_classes(path)) == names


@given(NAME_LISTS, st.sampled_from([",", ", ", " , ", ",,"]))
def test_names_between_commas(names, separator):
    assert (
        labels(as_classes(split_names(separator.join(f'"{n}"' if "," in n else n for n in names)))) == names
    )


def test_an_unclosed_quote_is_refused():
    with pytest.raises(SealegsError, match="check its double quotes"):
        split_names('cake,pie,"tart,bun')


RICH = (
    ClassSpec("sea_ice"),
    ClassSpec("water", ["river", "a lake, calm"]),
    ClassSpec("road", background=True),
)


@given(
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff", "My list\n\n"]),
    st.sampled_from(["label", " Class name ", "NAME"]),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.sampled_from([("", "yes"), ("FALSE", "TRUE"), ("0", "x")]),
    st.permutations(range(4)),
)
def test_a_sheet_as_people_save_it(tmp_path_factory, delimiter, ending, start, name, quoting, marks, order):
    table = [
        ["id", name, "Wordings", "background"],
        ["0", "sea_ice ", "", marks[0]],
        [""] * 4,
        ["1", "water", "river | a_lake, calm", marks[0]],
        ["2", " road", "", marks[1]],
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([row[column] for column in order] for row in table)
    (path := tmp_path_factory.getbasetemp() / "c.CSV").write_bytes((start + text.getvalue()).encode())
    assert read_classes(path) == RICH


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", 'label,wording,background\nsea_ice\nwater,river\nroad,,y\nwater,"a lake, calm|" \n'),
        ("c.json", '["sea_ice", {"label": "water", "wordings": W}, {"label": "road", "background": true}]'),
        ("c.json", '{"sea_ice": null, "water": W, "road": {"background": true}}'),
    ],
)
def test_wordings_and_background_classes_in_other_forms(tmp_path, name, content):
    (tmp_path / name).write_text(content.replace("W", json.dumps(RICH[1].wordings)))
    assert read_classes(tmp_path / name) == RICH


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", '"cat",\n"dog"'),
        ("c.txt", "1. cat\n2. dog"),
        ("c.csv", "cat\ndog\n"),
        ("c.csv", "```csv\nlabel,wordings\ncat,\ndog,\n```\n"),
        ("c.json", '```json\r\n["cat", "dog"]\r\n```'),
        ("c.csv", "cat, dog,\n"),
        ("c.csv", "classes\ncat\ndog"),
        ("c.csv", "label,name\n0,cat\n1,dog"),
        ("c.csv", ",label\n0,cat\n1,dog"),
        ("c.json", '{"classes": ["cat", "dog"]}'),
        ("c.json", '{"10": "dog", "2": "cat"}'),
        ("c.json", '{"dog": 1, "cat": 0}'),
        ("c.json", '[{"id": 7, "name": "cat"}, "dog"]'),
    ],
)
def test_plain_lists_in_other_forms(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_classes(tmp_path / name) == as_classes(["cat", "dog"])


def test_a_column_that_is_not_used_is_named(tmp_path):
    (tmp_path / "c.csv").write_text("label,backgroud\ncat,\ndog,yes")
    with pytest.warns(UserWarning, match="ignoring 'backgroud'"):
        read_classes(tmp_path / "c.csv")


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("ab0 ", max_size=2),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["label", "wordings", "0", "a"]), inner),
    max_leaves=6,
)


@pytest.mark.filterwarnings("ignore:a class file has", "ignore:.*is read as")
@pytest.mark.parametrize("suffix", ["txt", "csv", "json"])
@given(
    st.binary(max_size=40)
    | st.lists(st.sampled_from(["label", "wordings", "a", *',;"\n '])).map("".join).map(str.encode)
    | JSON_VALUES.map(json.dumps).map(str.encode)
)
def test_any_bytes_give_classes_or_a_message_that_names_the_file(tmp_path_factory, suffix, content):
    path = tmp_path_factory.getbasetemp() / f"classes.{suffix}"
    path.write_bytes(content)
    try:
        outcome = len(read_classes(path)) >= 2
    except SealegsError as error:
        outcome = path.name in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.txt", b"\x89PNG\r\n\x1a\n" + bytes(99), "it is not text"),
        ("c.csv", b"Here you are:\n```csv\nlabel,wordings\ncat,\ndog,\n```", "'```' may not be a class"),
        ("c.txt", b"cat,dog", "all on one line"),
        ("c.txt", b"a\n" * (2**21 + 1), "over the limit of 4 MiB"),
        ("c.txt", b"a\n" * 50_001, "over the limit of 50,000"),
        ("c.txt", b"# pets\ncat\ndog", "'# pets' may not be a class"),
        ("c.txt", b"Label\ncat\ndog", "'Label' may not be a class"),
        ("c.txt", b"0 cat\n1 dog", "'0 cat' may not be a class"),
        ("c.txt", b"cat\tkitten\ndog", "may not be a class"),
        ("c.csv", b'label,wordings\ncat,"kitten, tom"\ndog', "one wording or several"),
        ("c.json", b'{"pets": ["cat", "dog"]}', "only 'pets'"),
        ("c.json", b'{"0": ["n1", "cat"], "1": ["n2", "dog"]}', "its keys are numbers"),
        ("c.yaml", b"- cat\n- dog", "plain text, CSV or JSON"),
        ("c.csv", b"cat,kitten\ndog,puppy", "put a header"),
        ("c.csv", b"Animal\ncat\ndog", "'Animal' could be a class or a heading"),
        ("c.csv", b"scene_type\ncat\ndog", "could be a class or a heading"),
        ("c.csv", b"label,name\ncat,Tom\ndog,Rex", "call just one of them `label`"),
        ("c.csv", b"label\ncat\ncrane, bird", "line 3 has more cells"),
        ("c.csv", b"label,background\ncat,maybe\ndog,", "line 2: background must be yes or no"),
        ("c.csv", b"label,wordings\ncat,\n,puppy", "line 3: a class name is empty"),
        ("c.csv", b'label\n"cat\ndog', "double quotes"),
        ("c.csv", b"label,background\ncat,yes\ndog,yes", "every class is a background"),
        ("c.json", b'["cat", "dog",]', "not JSON"),
        ("c.json", b"[" * 10**5, "not JSON"),
        ("c.json", b'{"cat": "a", "dog": "b", "cat": "c"}', "'cat' is there twice"),
        ("c.json", b'{"classes": ["cat", "dog"], "about": "pets"}', "could be a class or the list"),
        ("c.json", b'{"cat": [1], "dog": []}', "class 1: wordings must be text"),
        ("c.json", b'["cat", 3]', "class 2: a class name must be text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SealegsError, match=message):
        read_classes(tmp_path / name)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ([], "at least two"),
        (["cat"], "only 'cat'"),
        ("cat,dog", "must be a list"),
        ({"cat", "dog"}, "must be a list"),
        (["cat", " "], "is empty"),
        (["cat", 3], "must be text"),
        (["cat", "x" * 1001], "too long"),
    ],
)
def test_bad_lists_are_refused(classes, message):
    with pytest.raises(SealegsError, match=message):
        as_classes(classes)


def test_a_name_is_refused_as_soon_as_the_tokenizer_would_cut_it(model):
    fits = " ".join(["dog"] * (77 - len("<start> a photo of a . <end>".split())))  # noqa: SIM905
    assert Classifier([*CLASSES, fits], model=model, templates=1).classes[-1].label == fits
    for method in ("scp", "zero-shot"):
        with pytest.raises(SealegsError, match=r"class name too long.*dog dog.* 78 tokens.*at most 77"):
            Classifier([*CLASSES, fits + " dog"], method, model, templates=1)


@pytest.mark.filterwarnings("ignore:.*is read as")
@pytest.mark.parametrize("name", ["c.txt", "c.csv"])
@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        *((["café", "crème brûlée"], each) for each in ("cp1252", "utf-16", "utf-16-le", "utf-16-be")),
        (["дом", "дерево", "машина"], "cp1251"),
        (["房子", "汽车", "树"], "gbk"),
    ],
)
def test_text_as_excel_and_notepad_save_it(tmp_path, name, names, encoding):
    (tmp_path / name).write_bytes("\r\n".join(names).encode(encoding))
    assert labels(read_classes(tmp_path / name)) == names


def test_a_guessed_encoding_is_named(tmp_path):
    (tmp_path / "c.txt").write_bytes("rivière\nforêt".encode("cp1252"))
    with pytest.warns(UserWarning, match="is read as Windows-1252"):
        read_classes(tmp_path / "c.txt")


@given(
    st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], exclude_characters="\ufffd`"), min_size=1)
)
def test_utf8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any.txt").write_bytes(text.encode())
    assert read_text(path, 1) == text


@pytest.mark.filterwarnings("ignore:the model cannot tell")
@pytest.mark.parametrize("method", ["keel", "zero-shot", "tent"])
def test_a_class_that_is_listed_twice_keeps_its_confidence(model, method):
    once, twice = (
        Classifier(classes, method, model).step(embeddings(50))
        for classes in (CLASSES, [*CLASSES, "forest", "River"])
    )
    assert twice.labels == once.labels
    np.testing.assert_allclose(twice.probabilities, np.pad(once.probabilities, [(0, 0), (0, 2)]), atol=1e-5)
