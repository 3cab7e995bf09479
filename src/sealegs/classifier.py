"""The front door."""

import os
import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral
from pathlib import Path
from typing import Any, Self, TypeAlias

import torch

from sealegs.errors import SealegsError
from sealegs.inputs.classes import ClassSpec, as_classes
from sealegs.inputs.images import Images
from sealegs.inputs.item import ImageLike
from sealegs.inputs.rows import Rows, in_growing_runs, regroup
from sealegs.inputs.source import Source
from sealegs.inputs.spool import spooled
from sealegs.labeller import Labeller, first_twins
from sealegs.learner import Learner
from sealegs.methods import DEFAULT_METHOD, MethodChoice, find_method, is_outside, name_of
from sealegs.methods.parts.method import LearningMethod, Method, copy_of
from sealegs.model.backbones import DEFAULT_MODEL
from sealegs.model.clip import Model
from sealegs.model.devices import own_torch_modes
from sealegs.model.loading import UNNAMED_MODEL, ModelChoice, load_model
from sealegs.progress import Progress, reporting
from sealegs.result import Result
from sealegs.state import Description, read_state, write_state

Inputs: TypeAlias = Iterable[ImageLike] | Source

_LIVE_FRAMES = 4


class Classifier:
    """Labels images from class names, and adapts to the images that it is shown.

    `images` is any iterable of paths, bytes, PIL images or uint8 arrays, or `Embeddings`, a `Folder` or
    what `open_source` gives. `method` is a built-in name, "module:Class" or a `Method` subclass.
    Further keywords are the method's options, which `sealegs methods` lists.
    """

    def __init__(
        self,
        classes: Iterable[str | ClassSpec],
        method: MethodChoice = DEFAULT_METHOD,
        model: ModelChoice = DEFAULT_MODEL,
        *,
        device: str | torch.device | None = None,
        precision: str | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        self.classes = as_classes(classes)
        method_type = find_method(method)
        self.method_name = name_of(method)
        self.options = method_type.options_type.parse(self.method_name, options)
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
            raise SealegsError(f"seed must be a whole number from 0 to 2**63 - 1, not {seed!r}")
        self.seed: int = int(seed)
        self.model: Model = load_model(model, device=device, precision=precision)
        columns = first_twins(self.classes, self.model)
        columns = columns if method_type.keeps_twin_classes else list(dict.fromkeys(columns))
        with own_torch_modes():
            self.method: Method[Any] = method_type(
                self.model, [self.classes[k].wordings for k in columns], self.options, self.seed
            )
            self.learner: Learner | None = (
                Learner(self.method) if isinstance(self.method, LearningMethod) else None
            )
        self.labeller: Labeller = Labeller(self.classes, self.method, columns)

    def __repr__(self) -> str:
        return (
            f"Classifier({len(self.classes)} classes, method={self.method_name!r}, model={self.model.name!r})"
        )

    @property
    def learns(self) -> bool:
        """Whether the method carries anything from one image to the next."""
        return self.learner is not None

    @property
    def dropped_updates(self) -> int:
        """How many updates were undone because they were not finite."""
        return self.learner.method.dropped_updates if self.learner else 0

    def fit(self, images: Inputs, *, progress: Progress | None = None) -> Self:
        """Learn from a finite set, on top of what is already learned. Unreadable images cause a warning."""
        source = _as_source(images)
        if self.learner:
            with spooled(self._read(source, progress, "Encoding")) as spool:
                self.learner.fit(spool, self.seed, progress)
            if spool.failed:
                warnings.warn(
                    f"{spool.failed} of {spool.size} images could not be read; first: {spool.first_error}",
                    stacklevel=2,
                )
        return self

    def fit_predict(self, images: Inputs, *, progress: Progress | None = None) -> Result:
        """Learn from all of a finite set, then label all of it. Each image is encoded once."""
        return Result.join(self.iter_fit_predict(images, progress=progress), len(self.classes))

    def step(self, images: Inputs, *, flush: bool = False, progress: Progress | None = None) -> Result:
        """Learn from the next frames of a stream, and label them now.

        Frames queue until the method's batch is full. `flush` marks the end of the stream: what is
        left is learned from as a short batch, before it is labelled.
        """
        return Result.join(self.iter_step(images, flush=flush, progress=progress), len(self.classes))

    def predict(self, images: Inputs, *, progress: Progress | None = None) -> Result:
        """Label images, with no lasting change."""
        return Result.join(self.iter_predict(images, progress=progress), len(self.classes))

    def iter_fit_predict(self, images: Inputs, *, progress: Progress | None = None) -> Iterator[Result]:
        """`fit_predict` in pieces, for a set whose N x K probabilities should not be held at once."""
        if self.learner is None:
            yield from self.iter_predict(images, progress=progress)
            return
        with spooled(self._read(_as_source(images), progress, "Encoding")) as spool:
            self.learner.fit(spool, self.seed, progress)
            yield from self._label(reporting(spool.in_input_order(), progress, "Labelling", spool.size))

    def iter_step(
        self, images: Inputs, *, flush: bool = False, resume: bool = False, progress: Progress | None = None
    ) -> Iterator[Result]:
        """`step` in pieces, one for each batch. With `resume`, these are the rest of an earlier call."""
        source = _as_source(images)
        if self.learner is None:
            yield from self.iter_predict(source, progress=progress)
            return
        runs = self._read(source, progress, "Labelling")
        if not resume:
            self.learner.announce(source.size if flush else None)
        yield from self.learner.follow(runs, self.labeller, flush=flush)

    def iter_predict(self, images: Inputs, *, progress: Progress | None = None) -> Iterator[Result]:
        """`predict` in pieces."""
        source = _as_source(images)
        runs = self._read(source, progress, "Labelling")
        return self._label(
            regroup(runs, _LIVE_FRAMES, _LIVE_FRAMES) if source.live else in_growing_runs(runs)
        )

    @own_torch_modes()
    def reset(self) -> None:
        """Forget all that was learned or queued."""
        if self.learner:
            self.learner.reset()

    def copy(self) -> Self:
        """A classifier that shares the model, and goes on from what this one has learned and queued."""
        with own_torch_modes():
            twin = type(self)(
                self.classes, type(self.method), self.model, seed=self.seed, **dict(self.options)
            )
            twin.method_name = self.method_name
            if self.learner and twin.learner:
                twin.learner.restore(copy_of(self.learner.state()))
                twin.learner.method.dropped_updates = self.dropped_updates
        return twin

    def rest(self) -> None:
        """Free what is kept only to speed up the next `step`, such as a prompt's graph. No result changes."""
        if self.learner:
            self.learner.method.rest()

    def save(self, path: str | os.PathLike[str], *, notes: dict[str, Any] | None = None) -> None:
        """Write what was learned and queued, with the classes, the options and the model's identity."""
        description = Description(
            method=self.method_name,
            options=self.options.model_dump(mode="json"),
            classes=self.classes,
            model=self.model.name,
            model_fingerprint=self.model.fingerprint,
            seed=self.seed,
            dropped_updates=self.dropped_updates,
            notes=notes or {},
        )
        write_state(Path(path), description, self.learner.state() if self.learner else {})

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: ModelChoice | None = None,
        *,
        method: MethodChoice | None = None,
        device: str | torch.device | None = None,
        precision: str | None = None,
        cache: bool | str | os.PathLike[str] = True,
    ) -> Self:
        """Go on from a saved state. `model` must have the weights that it records, which are the default.

        A file cannot make this import code, so the state of an outside method needs that `method` again.
        """
        with own_torch_modes():
            saved, tensors = read_state(Path(path))
            method = _method_for(saved, method, path)
            if model is None and saved.model == UNNAMED_MODEL:
                raise SealegsError(f"{path} was made by a model with no name; give that model")
            if model is None and Path(saved.model).is_absolute() and not Path(saved.model).is_dir():
                raise SealegsError(
                    f"{path} was made by the model in {saved.model}, which is not there; give that model"
                )
            choice = saved.model if model is None else model
            loaded = load_model(choice, device=device, precision=precision, cache=cache)
            loaded.check_made(f"the state file {path}", saved.model, saved.model_fingerprint)
            classifier = cls(saved.classes, method, loaded, seed=saved.seed, **saved.options)
            if classifier.learner:
                classifier.learner.restore(tensors)
                classifier.learner.method.dropped_updates = saved.dropped_updates
        return classifier

    def _label(self, runs: Iterable[Rows]) -> Iterator[Result]:
        together = self.method.rows_together
        return map(self.labeller.label, regroup(runs, together, together) if together > 1 else runs)

    def _read(self, source: Source, progress: Progress | None, stage: str) -> Iterator[Rows]:
        return reporting(source.read(self.model, self.method.features()), progress, stage, source.size)


def _method_for(saved: Description, given: MethodChoice | None, path: object) -> MethodChoice:
    if given is None:
        if is_outside(saved.method):
            raise SealegsError(
                f"{path} was saved by the outside method {saved.method!r}, and a file cannot make sealegs "
                "import code; give that method"
            )
        return saved.method
    # By its class alone: a module's name changes when it is run as a script, or moved.
    if name_of(given).partition(":")[2 if is_outside(saved.method) else 0] != saved.method.split(":")[-1]:
        raise SealegsError(f"{path} was saved with the method {saved.method}, not {name_of(given)}")
    return given


def _as_source(images: Inputs) -> Source:
    return images if isinstance(images, Source) else Images(images)
