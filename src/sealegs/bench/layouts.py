"""The paper's data sets, laid out as CoOp (Zhou et al. 2022) or their own authors publish them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from sealegs.bench.corruptions import Corruption
from sealegs.bench.json_files import read_checked_json
from sealegs.bench.sets import LabelledSet, files_by_folder, labelled_by_folder
from sealegs.errors import SealegsError, quoted
from sealegs.model.imagenet import imagenet_names


@dataclass(frozen=True)
class Layout(ABC):
    folders: tuple[str, ...]
    """The names that the set's own folder goes by."""
    size: int
    """Images in the published test split."""

    @abstractmethod
    def tree(self) -> str:
        """What the folder should hold."""

    @abstractmethod
    def read(self, name: str, folder: Path, corruption: Corruption | None) -> LabelledSet: ...

    def begun_in(self, folder: Path) -> bool:
        """Whether a folder of this name is meant as this set. A user's own can be called pets, too."""
        return True


class _Split(BaseModel):
    train: list[tuple[str, NonNegativeInt, str]] = []
    val: list[tuple[str, NonNegativeInt, str]] = []
    test: list[tuple[str, NonNegativeInt, str]]


@dataclass(frozen=True)
class CoOpSplit(Layout):
    images: str
    split: str

    def tree(self) -> str:
        images = Path(self.folders[0], self.images).as_posix()
        return f"{self.folders[0]}/split_zhou_{self.split}.json, and the images that it lists below {images}/"

    def begun_in(self, folder: Path) -> bool:
        # The one set whose paths start in its own folder keeps them under cars_test.
        return any(folder.glob("split_zhou_*.json")) or (folder / (self.images or "cars_test")).is_dir()

    def read(self, name: str, folder: Path, corruption: Corruption | None) -> LabelledSet:
        path = folder / f"split_zhou_{self.split}.json"
        split = read_checked_json(path, _Split, 'with [path, label, class name] rows under "test"')
        classes = sorted({(label, text) for _, label, text in split.train + split.val + split.test})
        if [label for label, _ in classes] != list(range(len(classes))):
            raise SealegsError(f"the labels in {path} must run from 0, with one class name each")
        rows = [(folder / self.images / file, label) for file, label, _ in split.test]
        return _listed(name, [text for _, text in classes], rows)


@dataclass(frozen=True)
class Aircraft(Layout):
    def tree(self) -> str:
        return f"{self.folders[0]}/ with variants.txt, images_variant_test.txt and images/<number>.jpg"

    def begun_in(self, folder: Path) -> bool:
        return (folder / "variants.txt").exists() or (folder / "images").is_dir()

    def read(self, name: str, folder: Path, corruption: Corruption | None) -> LabelledSet:
        classes, rows = _lines(folder / "variants.txt"), []
        for line in _lines(folder / "images_variant_test.txt"):
            number, _, variant = line.partition(" ")
            if variant not in classes:
                raise SealegsError(f"the line {quoted(line)} names no class of variants.txt")
            rows.append((folder / "images" / f"{number}.jpg", classes.index(variant)))
        return _listed(name, classes, rows)


@dataclass(frozen=True)
class ImageNetFolders(Layout):
    inside: tuple[str, ...]
    """The class folders may be in any of these, below the set's own."""
    all_classes: bool = True
    """ImageNet-A and -R are scored over their own 200 classes alone."""
    numbered: bool = False
    """ImageNet-V2's folders are labels, not WordNet ids."""

    def tree(self) -> str:
        class_folder = "<label, 0 to 999>" if self.numbered else "<WordNet id, such as n01498041>"
        return f"{self.folders[0]}/{self.inside[0]}/{class_folder}/<images>"

    def read(self, name: str, folder: Path, corruption: Corruption | None) -> LabelledSet:
        places = [folder / place for place in self.inside]
        files, folders = files_by_folder(next((place for place in places if place.is_dir()), places[0]))
        classes, present = imagenet_names(), set(folders)
        if self.numbered:
            classes = {str(label): text for label, text in enumerate(classes.values())}
        if not self.all_classes:
            classes = {wordnet_id: text for wordnet_id, text in classes.items() if wordnet_id in present}
        return labelled_by_folder(name, files, folders, classes)


@dataclass(frozen=True)
class ImageNetC(Layout):
    def tree(self) -> str:
        return f"{self.folders[0]}/<corruption, such as fog>/<severity, 1 to 5>/<WordNet id>/<images>"

    def read(self, name: str, folder: Path, corruption: Corruption | None) -> LabelledSet:
        if corruption is None:
            raise SealegsError("choose its part with --corrupt NAME:SEVERITY")
        files, folders = files_by_folder(folder / corruption.name / str(corruption.severity))
        return replace(labelled_by_folder(name, files, folders, imagenet_names()), already_corrupted=True)


def _lines(path: Path) -> list[str]:
    return [" ".join(line.split()) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _listed(name: str, classes: list[str], rows: list[tuple[Path, int]]) -> LabelledSet:
    if not rows:
        raise SealegsError("its list of test images is empty")
    if missing := [file for file, _ in rows if not file.is_file()]:
        raise SealegsError(f"{len(missing):,} of its {len(rows):,} images are missing, such as {missing[0]}")
    return LabelledSet(name, tuple(classes), np.array([label for _, label in rows]), [f for f, _ in rows])


_V2 = "imagenetv2-matched-frequency-format-val"

IMAGENET_VARIANTS: dict[str, Layout] = {
    "imagenet": ImageNetFolders(("imagenet",), 50_000, ("images/val", "val")),
    "imagenet-a": ImageNetFolders(("imagenet-adversarial", "imagenet-a"), 7_500, ("imagenet-a", ""), False),
    "imagenet-v2": ImageNetFolders(("imagenetv2", "imagenet-v2", _V2), 10_000, (_V2, ""), numbered=True),
    "imagenet-r": ImageNetFolders(("imagenet-rendition", "imagenet-r"), 30_000, ("imagenet-r", ""), False),
    "imagenet-sketch": ImageNetFolders(("imagenet-sketch",), 50_889, ("images", "sketch", "")),
}
CROSS_DATASET: dict[str, Layout] = {
    "aircraft": Aircraft(("fgvc_aircraft",), 3_333),
    "caltech101": CoOpSplit(("caltech-101",), 2_465, "101_ObjectCategories", "Caltech101"),
    "cars": CoOpSplit(("stanford_cars",), 8_041, "", "StanfordCars"),
    "dtd": CoOpSplit(("dtd",), 1_692, "images", "DescribableTextures"),
    "eurosat": CoOpSplit(("eurosat",), 8_100, "2750", "EuroSAT"),
    "flowers102": CoOpSplit(("oxford_flowers",), 2_463, "jpg", "OxfordFlowers"),
    "food101": CoOpSplit(("food-101",), 30_300, "images", "Food101"),
    "pets": CoOpSplit(("oxford_pets",), 3_669, "images", "OxfordPets"),
    "sun397": CoOpSplit(("sun397",), 19_850, "SUN397", "SUN397"),
    "ucf101": CoOpSplit(("ucf101",), 3_783, "UCF-101-midframes", "UCF101"),
}
LAYOUTS = {
    **IMAGENET_VARIANTS,
    **CROSS_DATASET,
    "imagenet-c": ImageNetC(("imagenet-c", "ImageNet-C"), 50_000),
}
