"""From a set's name or path to the set."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sealegs.bench.corruptions import Corruption
from sealegs.bench.layouts import LAYOUTS
from sealegs.bench.sets import (
    CLASS_FOLDERS,
    LABELLED_FILE,
    LabelledSet,
    read_class_folders,
    read_labelled_file,
)
from sealegs.errors import SealegsError, brief
from sealegs.inputs.embeddings import EmbeddingFile
from sealegs.model.backbones import BACKBONES


class MissingSetError(SealegsError):
    """The set is not there, in a form that will serve. One that is laid out wrongly is another error."""


@dataclass(frozen=True)
class DataFolders:
    """Names are looked up in each folder in turn. By default, in the current one."""

    folders: Sequence[Path] = ()

    def __post_init__(self) -> None:
        for folder in self.folders:
            if not folder.is_dir():
                raise SealegsError(f"no such data folder: {folder}")

    def find(
        self,
        name: str,
        *,
        model: str | None = None,
        images: bool = False,
        corruption: Corruption | None = None,
    ) -> LabelledSet:
        """`images` passes over embedding files, as a corruption does. `model` passes over another's."""
        if not name:
            raise SealegsError("a set's name is empty")
        images = images or corruption is not None
        passed_over = ""
        for root in self.folders or [Path()]:
            for file in _embedding_files(root, name, model):
                if images:
                    passed_over = f" as images ({file} holds only embeddings)"
                elif file == root / name or not _from_other_backbone(file, model):
                    return _reading(name, LABELLED_FILE, lambda: read_labelled_file(file.stem, file))  # noqa: B023
                else:
                    passed_over = f" for {model} ({file} is from another model)"
            for folder in (*(LAYOUTS[name].folders if name in LAYOUTS else ()), name):
                if (root / folder).is_dir():
                    return replace(_read_folder(name, root / folder, corruption), corruption=corruption)
        where = " or ".join(map(str, self.folders)) or "the current folder (--data names another)"
        expected = LAYOUTS[name].tree() if name in LAYOUTS else f"{CLASS_FOLDERS}, or {LABELLED_FILE}"
        known = "" if name in LAYOUTS else f"; the published sets are {', '.join(LAYOUTS)}"
        raise MissingSetError(f"cannot find {name}{passed_over} in {where}; expected {expected}{known}")


def _embedding_files(root: Path, name: str, model: str | None) -> list[Path]:
    if name.lower().endswith(".parquet"):
        return [root / name] if (root / name).is_file() else []
    for_model = [f"{name}-{model.lower().replace('/', '-')}.parquet"] if model in BACKBONES else []
    files = [root / each for each in (*for_model, f"{name}.parquet") if (root / each).is_file()]
    # `sealegs embed` leaves a file with no labels, often beside its folder and under the same name.
    return [file for file in files if not (root / name).is_dir() or EmbeddingFile(file).column("label")]


def _from_other_backbone(file: Path, model: str | None) -> bool:
    """This compares names alone. Any other mismatch is refused later, by the weights' fingerprint."""
    made_by = EmbeddingFile(file).model_name
    return model in BACKBONES and made_by in BACKBONES and made_by != model


def _read_folder(name: str, folder: Path, corruption: Corruption | None) -> LabelledSet:
    own_name = folder.resolve().name
    published = name if name in LAYOUTS else _published_at(folder)
    if published is None:
        return _reading(name, CLASS_FOLDERS, lambda: read_class_folders(own_name, folder))
    layout = LAYOUTS[published]
    if not layout.begun_in(folder):
        found = _reading(
            name, f"{layout.tree()}; or {CLASS_FOLDERS}", lambda: read_class_folders(own_name, folder)
        )
        warnings.warn(f"{folder} is read as class folders, not as the published {published}", stacklevel=2)
        return found
    found = _reading(name, layout.tree(), lambda: layout.read(published, folder, corruption))
    if len(found) != layout.size:
        warnings.warn(
            f"{published} has {len(found):,} images here, and {layout.size:,} as published", stacklevel=2
        )
    return found


def _published_at(folder: Path) -> str | None:
    return next((name for name, layout in LAYOUTS.items() if folder.resolve().name in layout.folders), None)


def _reading(name: str, expected: str, read: Callable[[], LabelledSet]) -> LabelledSet:
    try:
        return read()
    except (SealegsError, OSError, UnicodeDecodeError) as error:
        cause = str(error) if isinstance(error, SealegsError) else brief(error)
        file = f": {error.filename}" if isinstance(error, OSError) and error.filename else ""
        raise SealegsError(f"cannot read the set {name}: {cause}{file}; expected {expected}") from error
