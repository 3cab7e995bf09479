"""Where a command will write. It is checked now, not after the work."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

from sealegs.atomic import check_can_link, check_new_folder, check_writable, real_path
from sealegs.errors import SealegsError

if TYPE_CHECKING:
    from sealegs.inputs.source import Source


def check_output(path: Path, suffixes: Sequence[str], inputs: Iterable[Path | None] = ()) -> None:
    check_writable(path)
    if path.exists() and any(given and given.exists() and path.samefile(given) for given in inputs):
        raise SealegsError(f"the output {path} is also an input")
    # A link counts as the file that it leads to, which could be a photo.
    if path.suffix.lower() not in suffixes or real_path(path).suffix.lower() != path.suffix.lower():
        raise SealegsError(f"the output {path} must be a {' or '.join(suffixes)} file")


def check_replaceable_parquet(path: Path, *, of_embeddings: bool) -> None:
    """Data sets, embeddings and tables share the extension. One must not take another's place by a slip."""
    from sealegs.inputs.parquet import image_columns, schema_of

    if path.suffix.lower() == ".parquet" and path.exists():
        try:
            schema = schema_of(path)
        except SealegsError:
            return
        if image_columns(schema) or (not of_embeddings and "embedding" in schema.names):
            raise SealegsError(
                f"{path} holds images or embeddings, which this would replace; choose another name"
            )


def check_replaceable_state(path: Path) -> None:
    """A slip of the hand must not put a state over a photo or a model's weights."""
    from sealegs.state import read_state

    check_writable(path)
    if path.exists() and path.stat().st_size:
        try:
            read_state(path)
        except SealegsError as error:
            raise SealegsError(f"--save-state replaces only a state file: {error}") from error


def check_apart(outputs: Iterable[Path]) -> None:
    for one, other in combinations(outputs, 2):
        if real_path(one) == real_path(other):
            raise SealegsError(f"two outputs both name {one}")
        if real_path(one).is_relative_to(real_path(other)) or real_path(other).is_relative_to(real_path(one)):
            raise SealegsError(f"of the outputs {one} and {other}, one is inside the other")


def check_tree(path: Path, names: Iterable[str], source: "Source", *, link: bool) -> None:
    from sealegs.inputs.images import ImageSource

    check_new_folder(path)
    if not isinstance(source, ImageSource):
        raise SealegsError("class folders need the images, not their embeddings")
    if link and not source.loose:
        raise SealegsError("an image inside another file cannot be linked to; use --copy-into")
    if link:
        check_can_link(path)
    for name in names:
        if Path(name).is_dir() and real_path(path).is_relative_to(real_path(name)):
            raise SealegsError(f"{path} is inside the source, whose images it would double; put it elsewhere")
