"""The promises that every method keeps, as checks that anyone can run on their own method."""

import inspect
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from sealegs.classifier import Classifier
from sealegs.errors import brief
from sealegs.methods import MethodChoice, find_method, name_of
from sealegs.methods.parts.method import LearningMethod, TeachableMethod
from sealegs.model.loading import load_model
from sealegs.model.tiny import tiny_network, tiny_settings
from sealegs.result import Result

_CLASSES = ("forest", "river", "annual crop land", "highway")
_BATCH = 5
_TOLERANCE = 1e-4


class ContractError(AssertionError):
    """A method breaks the contract. The message has a line for each promise that it breaks.

    Example:
        >>> with pytest.raises(ContractError, match="no lasting change"):
        ...     check_method(Leaky)
    """


def check_method(method: MethodChoice, *, device: str = "cpu", **options: Any) -> None:
    """Test a method against the promises that every method keeps, as `sealegs check` does.

    It runs a tiny CLIP with random weights on noise, and warns if the method learns nothing from that.

    Args:
        method: A built-in method's name, "module:Class" or a subclass of `Method`.
        device: Where to run it.
        **options: The method's options.

    Raises:
        ContractError: The method breaks a promise.

    Example:
        >>> check_method(Drift, rate=0.5)
    """
    if broken := [f"{promise}: {why}" for promise, why in run_checks(method, options, device) if why]:
        raise ContractError("\n".join([f"{name_of(method)} breaks the contract:", *broken]))


def run_checks(
    method: MethodChoice, options: Mapping[str, Any], device: str
) -> Iterator[tuple[str, str | None]]:
    """Yield each promise, and how it was broken if it was."""
    failures: list[str | None] = []
    for check in (
        *_CHECKS,
        *(_CHECKS_OF_TEACHING if issubclass(find_method(method), TeachableMethod) else ()),
    ):
        trial = _Trial(method, options, device)
        try:
            check(trial)
            failure = None
        except ContractError as error:
            failure = str(error)
        except Exception as error:
            failure = f"{type(error).__name__}: {brief(error)}{_place(error, trial.method)}"
        yield inspect.getdoc(check) or "", "as above" if failure and failure in failures else failure
        failures.append(failure)
    if not any(failures) and trial.learns_nothing():
        warnings.warn(
            f"the state of {name_of(method)} never changed, so its update was not tested; "
            "if it has a gate on confidence, open that through its options",
            stacklevel=3,
        )


def _place(error: Exception, method: type) -> str:
    """The last line of the method's own file that the error passed through."""
    file = getattr(inspect.getmodule(method), "__file__", None)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""


class _Trial:
    """Each check has a model of its own, so that harm to it fails only the check that looks for that."""

    def __init__(self, method: MethodChoice, options: Mapping[str, Any], device: str) -> None:
        self.method = find_method(method)
        fields = self.method.options_type.model_fields
        self._options = {**({"batch_size": _BATCH} if "batch_size" in fields else {}), **options}
        self.method.options_type.parse(name_of(method), self._options)
        self.model = load_model(tiny_network(tiny_settings()), device=device)
        self._batch: int | None = None

    def new(self) -> Classifier:
        return Classifier(_CLASSES, self.method, self.model, **self._options)

    @property
    def batch(self) -> int:
        """A batch has at least a few images, even for a method that takes them one at a time."""
        if self._batch is None:
            self._batch = max(_BATCH, getattr(self.new().method, "batch_size", 1))
        return self._batch

    def images(self, batches: float, seed: int = 0) -> list[Image.Image]:
        noise = np.random.default_rng(seed).integers(0, 256, (int(batches * self.batch), 4, 5, 3), np.uint8)
        return [Image.fromarray(each).resize((40, 32), Image.Resampling.BILINEAR) for each in noise]

    def used(self) -> Classifier:
        """Make a classifier that is in mid-stream, with frames queued."""
        classifier = self.new()
        classifier.step(self.images(2.5))
        return classifier

    def learns_nothing(self) -> bool:
        new, used = self.new().method, self.used().method
        if not (isinstance(new, LearningMethod) and isinstance(used, LearningMethod)):
            return False
        start, end = new.state(), used.state()
        return bool(end) and all(name in start and torch.equal(start[name], end[name]) for name in end)

    def future(self, classifier: Classifier) -> ArrayLike:
        """Show all that a classifier has learned, by its next labels. This changes the classifier."""
        images = self.images(3, seed=1)
        return [classifier.predict(images).probabilities, classifier.step(images).probabilities]


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ContractError(otherwise)


def _require_same(first: ArrayLike, second: ArrayLike, what: str) -> None:
    gap = np.abs(np.subtract(first, second)).max(initial=0)
    _require(gap <= _TOLERANCE, f"{what}: probabilities differ by up to {gap:.2g}")


def _require_valid(result: Result, count: int) -> None:
    _require(len(result) == count, f"{count} images gave {len(result)} rows")
    sums = result.probabilities.sum(axis=1)
    _require(np.allclose(sums, 1, atol=_TOLERANCE), f"rows should sum to 1, and the sums are {sums[:3]}")


def _valid_probabilities(trial: _Trial) -> None:
    """Each image gets probabilities that sum to 1."""
    for call in (Classifier.predict, Classifier.step, Classifier.fit_predict):
        for images in ([], trial.images(2.5)):
            _require_valid(call(trial.new(), images), len(images))


def _batch_of_one(trial: _Trial) -> None:
    """A batch of one image works."""
    one, classifier = trial.images(1)[:1], trial.new()
    for result in (classifier.predict(one), classifier.step(one, flush=True), classifier.fit_predict(one)):
        _require_valid(result, 1)
    for image in trial.images(1.5):
        _require_valid(classifier.step([image]), 1)


def _input_order(trial: _Trial) -> None:
    """Rows come in the order of the images."""
    classifier, images = trial.used(), trial.images(1, seed=1)
    if (together := classifier.method.rows_together) > 1:
        images = images[:together]
    given = classifier.predict(images).probabilities
    rotated = classifier.predict([*images[1:], images[0]]).probabilities
    _require_same(np.roll(given, -1, axis=0), rotated, "the same images in another order")
    if together == 1:
        alone = [classifier.predict([image]).probabilities[0] for image in images]
        _require_same(given, alone, "one image at a time (set rows_together if it labels jointly)")


def _repeatable(trial: _Trial) -> None:
    """The same seed and images give the same result."""
    _require_same(trial.future(trial.used()), trial.future(trial.used()), "two equal runs")


def _predict_leaves_no_trace(trial: _Trial) -> None:
    """predict makes no lasting change."""
    asked = trial.used()
    asked.predict(trial.images(2, seed=2))
    _require_same(trial.future(asked), trial.future(trial.used()), "with and without an earlier predict")


def _reset(trial: _Trial) -> None:
    """reset forgets all that was learned."""
    classifier = trial.new()
    for _ in range(2):
        classifier.step(trial.images(2.5))
        classifier.reset()
    _require_same(trial.future(classifier), trial.future(trial.new()), "after reset, against a new one")


def _save_and_load(trial: _Trial) -> None:
    """A stream that is saved and loaded goes on as it would have."""
    for classifier in (trial.new(), trial.used()):
        with tempfile.TemporaryDirectory() as folder:
            classifier.save(path := Path(folder, "state"))
            loaded = Classifier.load(path, trial.model, method=trial.method)
        _require_same(trial.future(loaded), trial.future(classifier), "after load, against the original")


def _bounded_state(trial: _Trial) -> None:
    """The state does not grow with the stream."""
    classifier, sizes = trial.new(), []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(2):
            classifier.step(trial.images(6, seed), flush=True)
            classifier.save(path := Path(folder, "state"))
            sizes.append(path.stat().st_size)
    _require(sizes[1] <= sizes[0], f"it went from {sizes[0]:,} to {sizes[1]:,} bytes; give it a fixed size")


def _model_untouched(trial: _Trial) -> None:
    """The shared model is not changed, and no gradient reaches it."""
    network = trial.model.network
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    trial.used().fit_predict(trial.images(2))
    for name, tensor in network.state_dict().items():
        _require(name in before and torch.equal(tensor, before[name]), f"{name} was changed")
    for name, parameter in network.named_parameters():
        _require(parameter.grad is None and not parameter.requires_grad, f"{name} takes gradients")
    _require(not any(module.training for module in network.modules()), "it was left in training mode")


def _answers_last(trial: _Trial) -> None:
    """Answers outlast saving, a later one replaces an earlier one, and reset forgets them."""
    images = trial.images(1, seed=3)[:3]
    corrected = trial.used().teach(images, _CLASSES[:3]).teach(images, labels := [*_CLASSES[2:], None])
    with tempfile.TemporaryDirectory() as folder:
        trial.used().teach(images, labels).save(path := Path(folder, "state"))
        loaded = Classifier.load(path, trial.model, method=trial.method)
    _require_same(trial.future(corrected), trial.future(loaded), "corrected, against taught once and loaded")
    corrected.reset()
    _require_same(trial.future(corrected), trial.future(trial.new()), "after reset, against a new one")


def _suggestions(trial: _Trial) -> None:
    """suggest gives different images that have no answer, and makes no lasting change."""
    images = trial.images(2, seed=3)
    asked, unasked = (trial.used().teach(images[:2], _CLASSES[:2]) for _ in range(2))
    for classifier in (asked, trial.new().teach(images[:2], _CLASSES[:2])):
        places = classifier.suggest(images, 4)
        _require(len({*places} - {0, 1}) == 4, f"asked for 4 with 0 and 1 taught, it gave {places}")
    _require_same(trial.future(asked), trial.future(unasked), "with and without an earlier suggest")


def _other_classes(trial: _Trial) -> None:
    """The state can be carried over to other classes."""
    images = trial.images(1, seed=3)
    for classes in (_CLASSES[1:], (*_CLASSES, "lake")):
        _require_valid(trial.used().with_classes(classes).step(images), len(images))


_CHECKS_OF_TEACHING = (_answers_last, _suggestions, _other_classes)
_CHECKS: tuple[Callable[[_Trial], None], ...] = (
    _valid_probabilities,
    _batch_of_one,
    _input_order,
    _repeatable,
    _predict_leaves_no_trace,
    _reset,
    _save_and_load,
    _bounded_state,
    _model_untouched,
)
