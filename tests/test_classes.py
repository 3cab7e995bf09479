import pytest
from helpers import CLASSES
from hypothesis import given
from hypothesis import strategies as st

from sealegs import Classifier, SealegsError
from sealegs.inputs.classes import MAX_FILE_BYTES, as_classes, read_classes, split_classes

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
    assert labels(split_classes(separator.join(f'"{n}"' if "," in n else n for n in names))) == names


def test_an_unclosed_quote_is_refused():
    with pytest.raises(SealegsError, match="check its double quotes"):
        split_classes('cake,pie,"tart,bun')


@given(st.binary(max_size=40))
def test_any_bytes_give_classes_or_a_message_that_names_the_file(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "classes.txt"
    path.write_bytes(content)
    try:
        outcome = len(read_classes(path)) >= 2
    except SealegsError as error:
        outcome = "classes.txt" in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.txt", "café\ntea".encode("cp1252"), "must be UTF-8"),
        ("c.txt", "cat\ndog".encode("utf-16"), "must be UTF-8"),
        ("c.txt", "cat\ndog".encode("utf-16-le"), "must be UTF-8"),
        ("c.txt", b"cat,dog", "one class name a line: at least two classes"),
        ("c.txt", b"a\n" * (MAX_FILE_BYTES // 2 + 1), "over the limit of 4 MiB"),
        ("c.csv", b"name\ncat\ndog", "not .csv"),
    ],
    ids=range(6),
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
