"""Checks that an output can be written, and will replace nothing that it should not."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

from sealegs.atomic import check_can_link, check_new_folder, check_writable, real_path, remove_drafts
from sealegs.errors import SealegsError
from sealegs.inputs.parquet import image_columns, schema_of
from sealegs.inputs.source import Source
from sealegs.state import read_state

CANNOT_LINK = "only a source of loose files can be linked to; copy the images instead, as --copy-into does"


def prepare(
    source: Source,
    table: Path | None,
    report: Path | None,
    class_folders: Path | None,
    state: Path | None,
    *,
    link: bool,
    inputs: Iterable[Path | None],
    questions: Sequence[Path] = (),
    segments: Path | None = None,
) -> list[Path]:
    """Check all of a run's outputs before its work, and delete the drafts of them that a killed run left."""
    inputs = [*source.containers, *inputs]
    if table:
        check_table(table, inputs)
    if report:
        check_file(report, [".html"], inputs)
    if class_folders:
        check_class_folders(class_folders, source, link=link)
    if state:
        check_state(state)
    if segments:
        check_segments(segments, source, inputs)
    for path in questions:
        check_questions(path)
    _check_apart(
        outputs := [path for path in (table, report, class_folders, state, segments, *questions) if path]
    )
    for path in outputs:
        remove_drafts(path)
    return outputs


def check_file(path: Path, suffixes: Sequence[str], inputs: Iterable[Path | None] = ()) -> None:
    check_writable(path)
    if path.exists() and any(given and given.exists() and path.samefile(given) for given in inputs):
        raise SealegsError(f"the output {path} is also an input")
    # A link counts as the file that it leads to, which could be a photo.
    if path.suffix.lower() not in suffixes or real_path(path).suffix.lower() != path.suffix.lower():
        raise SealegsError(f"the output {path} must be a {' or '.join(suffixes)} file")


def check_table(path: Path, inputs: Iterable[Path | None] = ()) -> None:
    check_file(path, (".csv", ".jsonl", ".parquet"), inputs)
    _check_parquet(path, may_hold_embeddings=False)


def check_questions(path: Path) -> None:
    check_file(path, [".csv"])
    if path.exists():
        raise SealegsError(f"{path} is already there, and may hold answers; name a new file")


def check_segments(path: Path, source: Source, inputs: Iterable[Path | None] = ()) -> None:
    if not source.has_times:
        raise SealegsError("segments need video: name the clips, or give --fps for those in a folder")
    check_file(path, [".csv"], inputs)


def check_embedding_file(path: Path, source: Source) -> None:
    check_file(path, (".parquet",), source.containers)
    _check_parquet(path, may_hold_embeddings=True)


def _check_parquet(path: Path, *, may_hold_embeddings: bool) -> None:
    """Data sets, embeddings and tables share the extension. One must not take another's place by a slip."""
    if path.suffix.lower() != ".parquet" or not path.exists():
        return
    try:
        schema = schema_of(path)
    except SealegsError:
        return
    if image_columns(schema) or (not may_hold_embeddings and "embedding" in schema.names):
        raise SealegsError(
            f"{path} holds images or embeddings, which this would replace; choose another name"
        )


def check_state(path: Path) -> None:
    """A slip of the hand must not put a state over a photo or a model's weights."""
    check_writable(path)
    if path.exists() and path.stat().st_size:
        try:
            read_state(path)
        except SealegsError as error:
            raise SealegsError(f"saving a state replaces only a state file: {error}") from error


def check_class_folders(path: Path, source: Source, *, link: bool) -> None:
    check_new_folder(path)
    if not source.has_images:
        raise SealegsError("class folders need the images, not their embeddings")
    if link and not source.has_files:
        raise SealegsError(CANNOT_LINK)
    if link:
        check_can_link(path)
    if any(each.is_dir() and real_path(path).is_relative_to(real_path(each)) for each in source.containers):
        raise SealegsError(f"{path} is inside the source, whose images it would double; put it elsewhere")


def _check_apart(outputs: Iterable[Path]) -> None:
    for one, other in combinations(outputs, 2):
        if real_path(one) == real_path(other):
            raise SealegsError(f"two outputs both name {one}")
        if real_path(one).is_relative_to(real_path(other)) or real_path(other).is_relative_to(real_path(one)):
            raise SealegsError(f"of the outputs {one} and {other}, one is inside the other")
