"""The front door."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch

from sealegs.answers import Answers
from sealegs.assembly import Assembly
from sealegs.batch import Feature
from sealegs.cache import CacheChoice
from sealegs.errors import SealegsError
from sealegs.inputs.classes import ClassSpec, as_classes
from sealegs.inputs.embeddings import Encoded
from sealegs.inputs.source import Inputs, Source, as_source
from sealegs.learner import Labeller, Learner
from sealegs.methods import DEFAULT_METHOD, MethodChoice, find_method, name_of
from sealegs.methods.parts.method import LearningMethod, Method, TeachableMethod
from sealegs.model.backbones import RecordedModel
from sealegs.model.clip import Model
from sealegs.model.devices import own_torch_modes
from sealegs.model.loading import ModelChoice, check_keywords, load_model, load_recorded
from sealegs.result import Result
from sealegs.rows import Chunk, Progress
from sealegs.run import Run, check_teachable
from sealegs.state import read_state

if TYPE_CHECKING:
    from sealegs.cluster import Cluster


class Classifier:
    """Labels images from class names, and adapts to the images that it is shown.

    Wherever a call takes `images`, give a list or other iterable of paths, bytes, PIL images or uint8
    arrays, or a source such as `Folder`, `Embeddings` or what `open_source` returns. An image that cannot
    be read gets a failed row. `progress` is called with a stage's name, the images done and their total.
    `cluster` is what `ray_cluster` gives. A classifier is for one thread at a time.

    Args:
        classes: Two or more names, or `ClassSpec`s.
        method: A built-in method's name, "module:Class" or a subclass of `Method`.
        model: Anything that `load_model` takes or returns. By default it is loaded at first use: the one that
            stored embeddings record, or else the method's own. That is SigLIP2 for keel and zero-shot.
        device: "cpu", "cuda", "cuda:N" or "mps". By default, the best that is present.
        precision: The image encoder's number format: "fp32", "int8", "bf16" or "fp16". By default, the
            quickest that keeps the model's accuracy.
        seed: It sets the order of learning, and all that the method draws at random.
        cache: Where the embeddings of files are kept: True for the default folder, another folder, or False
            for none. By default it is True, or the cache that a loaded model was given.
        **options: The method's options, which `sealegs methods` lists.

    Raises:
        SealegsError: An argument is not valid, or the model cannot be loaded.

    Example:
        >>> classifier = Classifier(["forest", "river"])
        >>> classifier.fit_predict(Folder("photos")).labels
    """

    def __init__(
        self,
        classes: Iterable[str | ClassSpec],
        method: MethodChoice = DEFAULT_METHOD,
        model: ModelChoice | None = None,
        *,
        device: str | torch.device | None = None,
        precision: str | None = None,
        seed: int = 0,
        cache: CacheChoice = None,
        **options: Any,
    ) -> None:
        self.classes = as_classes(classes)
        self._method_choice, self._method_type = method, find_method(method)
        self.method_name = name_of(method)
        self.options = self._method_type.options_type.parse(self.method_name, options)
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
            raise SealegsError(f"seed must be a whole number from 0 to 2**63 - 1, not {seed!r}")
        self.seed: int = int(seed)
        self._loading: dict[str, Any] = {"device": device, "precision": precision, "cache": cache}
        self._assembling: threading.Lock = threading.Lock()
        self._assembly: Assembly | None = None
        if model is None:
            check_keywords(**self._loading)
        else:
            self._assembly = self._assemble(load_model(model, **self._loading))

    def __repr__(self) -> str:
        model = self.model.name if self._assembly else None
        return f"Classifier({len(self.classes)} classes, method={self.method_name!r}, model={model!r})"

    def prepare(self, recorded: RecordedModel | None = None) -> Self:
        """Load the model now, if none is loaded yet. `recorded` is a source's `recorded_model`."""
        with self._assembling:
            if self._assembly is None:
                model = load_recorded(recorded, self._method_type.default_model, **self._loading)
                self._assembly = self._assemble(model)
        return self

    @property
    def labeller(self) -> Labeller:
        return self._assembled.labeller

    @property
    def method(self) -> Method[Any]:
        return self.labeller.method

    @property
    def model(self) -> Model:
        return self.method.model

    @property
    def learns(self) -> bool:
        """Whether the method carries anything from one image to the next."""
        return issubclass(self._method_type, LearningMethod)

    @property
    def can_be_taught(self) -> bool:
        return issubclass(self._method_type, TeachableMethod)

    @property
    def answer_count(self) -> int:
        """How many images have an answer that applies to these classes."""
        return len(self._assembly.labeller.answers) if self._assembly else 0

    @property
    def dropped_updates(self) -> int:
        """How many updates were undone because they were not finite."""
        return self._learner.method.dropped_updates if self._learner else 0

    @property
    def features(self) -> Mapping[str, Feature]:
        """What the method needs of each image. Most need only its embedding."""
        return self.method.features()

    def fit(
        self, images: Inputs, *, progress: Progress | None = None, cluster: "Cluster | None" = None
    ) -> Self:
        """Learn from a finite set, on top of what is already learned. Unreadable images cause a warning."""
        self._run(images, progress, cluster).fit()
        return self

    def fit_predict(
        self, images: Inputs, *, progress: Progress | None = None, cluster: "Cluster | None" = None
    ) -> Result:
        """Learn from all of a finite set, then label all of it. Each image is encoded once."""
        return self._joined(self.iter_fit_predict(images, progress=progress, cluster=cluster))

    def step(self, images: Inputs, *, flush: bool = False, progress: Progress | None = None) -> Result:
        """Learn from the next frames of a stream, and label them now.

        Frames queue until the method's batch is full. `flush` marks the end of the stream: what is
        left is learned from as a short batch, before it is labelled.
        """
        return self._joined(self.iter_step(images, flush=flush, progress=progress))

    def predict(
        self, images: Inputs, *, progress: Progress | None = None, cluster: "Cluster | None" = None
    ) -> Result:
        """Label images by what is already learned, with no lasting change."""
        return self._joined(self.iter_predict(images, progress=progress, cluster=cluster))

    def iter_fit_predict(
        self, images: Inputs, *, progress: Progress | None = None, cluster: "Cluster | None" = None
    ) -> Iterator[Result]:
        """Yield the result of `fit_predict` in pieces, so that N x K probabilities are never held at once."""
        yield from self._run(images, progress, cluster).fit_predict()

    def iter_step(
        self, images: Inputs, *, flush: bool = False, resume: bool = False, progress: Progress | None = None
    ) -> Iterator[Result]:
        """Yield the result of `step`, a batch at a time. `resume` goes on from an earlier call."""
        yield from self._run(images, progress).step(flush=flush, resume=resume)

    def iter_predict(
        self, images: Inputs, *, progress: Progress | None = None, cluster: "Cluster | None" = None
    ) -> Iterator[Result]:
        """Yield the result of `predict` in pieces."""
        yield from self._run(images, progress, cluster).predict()

    def teach(
        self,
        images: Inputs,
        labels: Iterable[str | None],
        *,
        progress: Progress | None = None,
        cluster: "Cluster | None" = None,
    ) -> Self:
        """Give each image its class's name, or None for "none of these". A later answer replaces an earlier.

        Raises:
            SealegsError: The method cannot be taught, a label is no class, there is not one for each image,
                or there would be over 50,000 answers. Nothing is then changed.
        """
        check_teachable(self)
        answers = self._run(images, progress, cluster).answers(labels)
        self._assembled.set_answers(self._assembled.answers.then(answers))
        return self

    def forget(self, images: Inputs) -> Self:
        """Take back the answers for these images."""
        self._assembled.set_answers(self._assembled.answers.without(self._run(images, None).chunks()))
        return self

    def suggest(
        self,
        images: Inputs,
        count: int,
        *,
        progress: Progress | None = None,
        cluster: "Cluster | None" = None,
    ) -> list[int]:
        """Give the places in `images` of those most worth an answer, best first, with no lasting change.

        An image that is taught or cannot be read is never among them, so there may be fewer than `count`.
        """
        check_teachable(self)
        return self._run(images, progress, cluster).suggest(count)

    def encode(self, images: Inputs, *, progress: Progress | None = None) -> Source:
        """Encode images now, in memory. Any classifier of this model and method takes the result as `images`.

        This changes nothing, so any number of threads may call it at once.
        """
        chunks = list(self._run(images, progress).chunks())
        return Encoded(Chunk.join(chunks), self.model, self.features)

    def clone(self) -> Self:
        """Make a classifier with the same classes, settings and model, which has learned nothing."""
        return self._like(self.classes)

    def copy(self) -> Self:
        """Make a clone that goes on from what this one has learned, queued and been taught."""
        twin = self.clone()
        twin._assembled.restore(self._assembled.state(), self.dropped_updates)
        twin._assembled.set_answers(self._assembled.answers)
        return twin

    def with_classes(self, classes: Iterable[str | ClassSpec]) -> Self:
        """Make a classifier for other classes. A method that can be taught keeps its memory and its answers.

        An answer goes by its label, so reword a class with a `ClassSpec`. Any other method starts afresh.
        """
        other = self._like(classes)
        if self.can_be_taught:
            other._assembled.take_over(self._assembled)
        return other

    def reset(self) -> None:
        """Forget all that was learned, queued or taught."""
        if self._assembly:
            self._assembly.reset()

    def rest(self) -> None:
        """Free what is kept only to speed up the next `step`, such as a prompt's graph. No result changes."""
        if self._learner:
            self._learner.method.rest()

    def save(self, path: str | os.PathLike[str], *, notes: dict[str, Any] | None = None) -> None:
        """Write what was learned and queued, with the classes, the options and the model's identity.

        `notes` is any JSON of your own, which is kept in the file's header.
        """
        self._assembled.save(Path(path), notes)

    @classmethod
    @own_torch_modes()
    def load(
        cls,
        path: str | os.PathLike[str],
        model: ModelChoice | None = None,
        *,
        method: MethodChoice | None = None,
        device: str | torch.device | None = None,
        precision: str | None = None,
        cache: CacheChoice = None,
    ) -> Self:
        """Go on from a saved state. `device`, `precision` and `cache` are as for a new classifier.

        Args:
            path: A file that `save` wrote.
            model: By default, the one that the file records. Any other must have the same weights.
            method: Needed only for an outside method, since a file cannot make sealegs import code.

        Raises:
            SealegsError: The file is damaged, or was saved with another model or method.
        """
        saved, tensors = read_state(Path(path))
        method = saved.method_to_load(path, method)
        made = saved.recorded_model(path)
        model = made.name_to_load() if model is None else model
        model = load_model(model, device=device, precision=precision, cache=cache)
        model.check_made(made, seconds_too=True)
        classifier = cls(saved.classes, method, model, seed=saved.seed, **saved.options)
        classifier._assembled.restore(tensors, saved.dropped_updates)
        classifier._assembled.set_answers(Answers.from_state(tensors, saved.answers))
        return classifier

    def check_settings(
        self,
        path: object,
        classes: tuple[ClassSpec, ...] | None,
        seed: int | None,
        options: Mapping[str, Any],
    ) -> None:
        """Refuse settings that differ from those loaded from `path`. None stands for no setting."""
        asked = self.options.parse(self.method_name, options)
        self._assembled.description().check_settings(path, classes, seed, asked)

    @property
    def _assembled(self) -> Assembly:
        assembly = self.prepare()._assembly
        assert assembly
        return assembly

    @property
    def _learner(self) -> Learner | None:
        """Before the model is loaded there is none, and nothing has been learned."""
        return self._assembly.learner if self._assembly else None

    def _assemble(self, model: Model) -> Assembly:
        options = self.options.for_model(model)
        assembly = Assembly(self.classes, self.method_name, self._method_type, options, model, self.seed)
        self.options = options
        return assembly

    def _like(self, classes: Iterable[str | ClassSpec]) -> Self:
        return type(self)(classes, self._method_choice, self.model, seed=self.seed, **dict(self.options))

    def _run(self, images: Inputs, progress: Progress | None, cluster: "Cluster | None" = None) -> Run:
        source = as_source(images)
        return Run(self.prepare(source.recorded_model), self._learner, source, progress, cluster)

    def _joined(self, pieces: Iterable[Result]) -> Result:
        return Result.join(list(pieces) or [self.labeller.label(Chunk.join([]))])
