"""A labelled set, and the two kinds that need no published layout: class folders and embedding files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sealegs.bench.corruptions import Corruption
from sealegs.errors import SealegsError, quoted
from sealegs.inputs.class_files import read_classes
from sealegs.inputs.classes import as_classes
from sealegs.inputs.embeddings import EmbeddingFile
from sealegs.inputs.loose_files import Folder
from sealegs.model.imagenet import imagenet_names

NO_CLASS = -1
"""This is the label of a stranger."""

CLASS_FOLDERS = "FOLDER/<class name>/<images>"
LABELLED_FILE = (
    "NAME.parquet with path, embedding and label columns; "
    "if the labels are numbers, NAME.classes.txt beside it names them, from 0"
)


@dataclass(frozen=True, eq=False)
class LabelledSet:
    name: str
    classes: tuple[str, ...]
    labels: NDArray[np.int64]
    content: Sequence[Path] | EmbeddingFile
    """Each row's image file, or the file of all their embeddings."""
    corruption: Corruption | None = None
    already_corrupted: bool = False

    def __len__(self) -> int:
        return len(self.labels)


def files_by_folder(folder: Path) -> tuple[list[Path], list[str]]:
    """Every image below `folder`, and the name of the subfolder that holds each."""
    files = Folder(folder).files
    if loose := [file for file in files if "/" not in file]:
        raise SealegsError(f"the image {quoted(loose[0])} in {folder} is not in a class folder")
    return [folder / file for file in files], [file.partition("/")[0] for file in files]


def labelled_by_folder(
    name: str, files: list[Path], folders: list[str], class_of_folder: dict[str, str]
) -> LabelledSet:
    index = {folder: k for k, folder in enumerate(class_of_folder)}
    if unknown := [folder for folder in folders if folder not in index]:
        raise SealegsError(f"the folder {quoted(unknown[0])} is not one of its classes")
    classes = tuple(spec.label for spec in as_classes(class_of_folder.values()))
    return LabelledSet(name, classes, np.array([index[folder] for folder in folders]), files)


def read_class_folders(name: str, folder: Path) -> LabelledSet:
    files, folders = files_by_folder(folder)
    present, imagenet = sorted(set(folders)), imagenet_names()
    if {"train", "test", "val", "valid"} >= set(present):
        raise SealegsError(f"{folder} holds splits, not classes; give one of them, such as {present[0]}")
    if len(present) == len(imagenet) and all(map(str.isdecimal, present)):
        raise SealegsError(f"the folders in {folder} are numbers, not class names")
    return labelled_by_folder(name, files, folders, {each: imagenet.get(each, each) for each in present})


def read_labelled_file(name: str, path: Path) -> LabelledSet:
    file = EmbeddingFile(path)
    labels, names_file = file.column("label"), path.with_suffix(".classes.txt")
    if labels is None:
        raise SealegsError(f"{path} has no label column")
    named = all(type(label) is str for label in labels)
    if not named and not all(type(label) is int for label in labels):
        raise SealegsError(f"the labels in {path} must be all names or all whole numbers, with none missing")
    specs = as_classes(sorted(set(labels))) if named and not names_file.exists() else read_classes(names_file)
    classes = tuple(spec.label for spec in specs)
    index: dict[object, int] = {label: k for k, label in enumerate(classes if named else range(len(classes)))}
    if unknown := [label for label in labels if label not in index]:
        raise SealegsError(f"the label {quoted(str(unknown[0]))} in {path} is not one of its classes")
    return LabelledSet(name, classes, np.array([index[label] for label in labels]), file)
