"""What every method provides, and the guard that all their updates pass through."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.errors import SealegsError
from sealegs.methods.parts.options import Options
from sealegs.methods.parts.templates import Wordings, embed_classes
from sealegs.model.backbones import PAPER_MODEL
from sealegs.model.clip import Model

OptionsT = TypeVar("OptionsT", bound=Options)


class Method(ABC, Generic[OptionsT]):
    """Labels batches of image features. It never sees a path or a data set's name.

    Subclass this for a method that carries nothing from one image to the next. `Classifier` constructs it.

    Args:
        model: The loaded model, which must not be changed.
        classes: The wordings of each of the K classes.
        options: An instance of `options_type`, already checked.
        seed: Anything random must be drawn from this.

    Example:
        >>> class Sharper(Method):
        ...     def predict(self, batch):
        ...         return (2 * self.zero_shot_logits(batch)).softmax(dim=1)
    """

    options_type: ClassVar[type[Options]] = Options

    default_model: ClassVar[str] = PAPER_MODEL
    """It runs with this model when the user names none, and the images' source records none."""

    rows_together = 1
    """Above 1, it labels jointly: a row's label depends on the other rows of its batch. `predict` then
    gets this many rows at a time, and on a stream it also gets the queued frames."""

    keeps_twin_classes: ClassVar[bool] = True
    """Whether it is given classes with the same tokens as an earlier one, as published methods are on
    ImageNet. If not, K leaves them out."""

    def __init__(self, model: Model, classes: Wordings, options: OptionsT, seed: int) -> None:
        self.model = model
        self.options = options
        self.seed = seed
        self.class_embeddings = embed_classes(model, classes, options.fixed_templates())
        # A method may update its class embeddings in place, which must not move its baseline too.
        self._zero_shot_classes = self.class_embeddings.clone()

    def features(self) -> Mapping[str, Feature]:
        """What each Batch must hold. Stored embeddings serve only a method that adds nothing here."""
        return dict(self.model.embedding_features)

    @classmethod
    def features_for(cls, model: Model, options: OptionsT, seed: int) -> Mapping[str, Feature]:
        """Give `features` for a caller that only encodes. They must not depend on the classes."""
        return cls(model, [["a"], ["b"]], options, seed).features()

    @abstractmethod
    def predict(self, batch: Batch) -> Tensor:
        """B x K probabilities, with no lasting change."""

    def judge(self, frames: Batch, earlier: Batch | None = None) -> tuple[Tensor, Tensor]:
        """Give the probabilities, and B booleans that mark the images of none of the classes.

        On a stream, `earlier` holds the frames that came before these in their batch.
        """
        return self.predict(frames), torch.zeros(len(frames), dtype=torch.bool)

    def warning(self) -> str | None:
        """Say so, with what to do next, if the images seen so far suggest that most labels are wrong."""
        return None

    def zero_shot_logits(self, batch: Batch) -> Tensor:
        """B x K logits of plain CLIP with this method's fixed prompts: what it has to beat."""
        return self.model.logits(batch.embeddings, self._zero_shot_classes)


class LearningMethod(Method[OptionsT]):
    """A method that carries what it learns from one batch to the next. Its arguments are those of `Method`.

    sealegs supplies the queue of frames, `reset`, saving, and the undoing of an update that is not finite.

    Example:
        >>> class Drift(LearningMethod):
        ...     def predict(self, batch):
        ...         return self.model.probabilities(batch.embeddings, self.class_embeddings)
        ...
        ...     def learn(self, batch):
        ...         pull = self.predict(batch).T @ batch.embeddings / len(batch)
        ...         self.class_embeddings = normalize(self.class_embeddings + 0.01 * pull, dim=1)
        ...
        ...     def state(self):
        ...         return {"classes": self.class_embeddings}
        ...
        ...     def restore(self, state):
        ...         self.class_embeddings = state["classes"]
    """

    labels_first: ClassVar[bool] = False
    """Whether a stream's batch is labelled before its update, rather than after."""

    dropped_updates = 0

    @property
    def batch_size(self) -> int:
        """How many images it learns from at a time. The last batch of a finite source may hold fewer."""
        return int(getattr(self.options, "batch_size", 100))

    @abstractmethod
    def learn(self, batch: Batch) -> None:
        """The update rule. Raise FloatingPointError for a result that is not finite and not in `state`."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """Give all that it has learned. The size is bounded, however long the stream."""

    @abstractmethod
    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Go back to a `state`, whose tensors it may keep."""

    def predict_queued(self, earlier: Batch, frames: Batch) -> Tensor:
        """`predict` for a stream's newest frames. `earlier` holds those before them in their batch."""
        if self.rows_together > 1:
            return self.predict(Batch.join([earlier, frames]))[-len(frames) :]
        return self.predict(frames)

    def judge(self, frames: Batch, earlier: Batch | None = None) -> tuple[Tensor, Tensor]:
        given = self.predict(frames) if earlier is None else self.predict_queued(earlier, frames)
        return given, torch.zeros(len(frames), dtype=torch.bool)

    def expect(self, batches: int | None) -> None:
        """The method is told how many batches the next source will give: None for an open stream."""

    def fit(self, batches: Iterable[Batch]) -> None:
        """Learn from a finite set. `batches` can be gone through again, by a method that needs to."""
        for batch in batches:
            self.learn_if_finite(batch)
        self.rest()

    def rest(self) -> None:
        """Free what is kept only to speed up the next update."""

    def learn_if_finite(self, batch: Batch) -> None:
        """Learn, but undo and count an update that is not finite."""
        before = copy_of(self.state())
        try:
            self.learn(batch)
            finite = [tensor.isfinite().all().to(self.model.device) for tensor in self.state().values()]
            if finite and not torch.stack(finite).all():
                raise FloatingPointError
        except FloatingPointError:
            self.restore(before)
            self.dropped_updates += 1
        except BaseException:  # An interrupt must not leave half an update.
            self.restore(before)
            raise


class TeachableMethod(LearningMethod[OptionsT]):
    """A learning method that also takes the user's answers. Its arguments are those of `Method`.

    sealegs keeps and saves the answers, and gives each answered image its answer. So `state` holds none of
    them. Nor may it depend on the classes, since `Classifier.with_classes` carries it over.

    Example:
        >>> class Nearest(Remembering, TeachableMethod):
        ...     def teach(self, images, classes):
        ...         self.examples, self.classes = images, classes
    """

    @abstractmethod
    def teach(self, images: Batch, classes: Tensor) -> None:
        """Take all the answers, in place of those so far. A class of -1 is "none of these"."""

    def suggest(self, candidates: Batch, count: int) -> list[int]:
        """Give the places of the `count` images most worth an answer. By default, the least sure."""
        return self.predict(candidates).amax(dim=1).argsort(stable=True)[:count].tolist()

    def judge_again(self, batch: Batch, notes: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """`judge` for images that come again after each answer. `notes` is theirs, for what answers leave."""
        return self.judge(batch)

    def carry_over(self, state: Mapping[str, Tensor]) -> None:
        """Go on from a `state` that was learned with other classes."""
        self.restore(state)


def copy_of(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        raise SealegsError("a method's state() must be a dict of tensors; wrap a number in torch.tensor")
    return {name: tensor.detach().clone() for name, tensor in state.items()}
