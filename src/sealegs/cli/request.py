"""From the command line's words to a classifier, new or loaded."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealegs.cli.arguments import Loading
from sealegs.errors import SealegsError, quoted
from sealegs.inputs.class_files import read_classes
from sealegs.inputs.classes import ClassSpec, as_classes, split_names
from sealegs.methods import DEFAULT_METHOD, find_method

if TYPE_CHECKING:
    from sealegs.classifier import Classifier

NO_CLASSES = 'name the classes with --classes "forest,river" or --classes-file FILE'


@dataclass(frozen=True)
class Request:
    """What the user asked for. None is what they left to the default, or to a saved state."""

    classes: tuple[ClassSpec, ...] | None
    method: str | None
    settings: dict[str, Any]
    model: str | None
    seed: int | None

    def start(self, loading: Loading) -> "Classifier":
        from sealegs.classifier import Classifier

        method = DEFAULT_METHOD if self.method is None else self.method
        # Checked here too, or `--set seed=1` would reach Classifier as one of its own keywords.
        find_method(method).options_type.parse(method, self.settings)
        model = loading.load(self.model)
        return Classifier(self.classes or (), method, model, seed=self.seed or 0, **self.settings)

    def resume(self, state: Path, loading: Loading) -> "Classifier":
        """Load a state. Whatever else was asked for must agree with it."""
        from sealegs.classifier import Classifier

        classifier = Classifier.load(state, self.model, method=self.method, **asdict(loading))
        if self.classes not in (None, classifier.classes):
            saved_names = quoted(",".join(spec.label for spec in classifier.classes))
            raise SealegsError(f"{state} was saved with other classes, or in another order: {saved_names}")
        _check_same(state, "--seed ", self.seed, classifier.seed)
        options = classifier.options.parse(classifier.method_name, self.settings)
        for name in self.settings:
            _check_same(state, f"{name}=", getattr(options, name), getattr(classifier.options, name))
        return classifier


def _check_same(state: Path, what: str, asked: object, saved: object) -> None:
    if asked not in (None, saved):
        raise SealegsError(f"{state} was saved with {what}{saved}, not {asked}; a state keeps its settings")


def check_confidence(least: float) -> None:
    if not 0 <= least <= 1:
        raise SealegsError(f"--min-confidence is a number from 0 to 1, not {least:g}")


def parse_classes(
    names: str | None, file: Path | None, background: str | None
) -> tuple[ClassSpec, ...] | None:
    if names is not None and file is not None:
        raise SealegsError("give --classes or --classes-file, not both")
    if names is None and file is None:
        if background is not None:
            raise SealegsError("--background goes with --classes or --classes-file")
        return None
    others = [ClassSpec(name, background=True) for name in split_names(background or "")]
    return read_classes(file, others) if file else as_classes([*split_names(names or ""), *others])


def parse_settings(settings: list[str]) -> dict[str, str]:
    parsed = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise SealegsError(f"--set takes OPTION=VALUE, not {quoted(setting)}")
        if name in parsed:
            raise SealegsError(f"the option {quoted(name)} is set twice")
        parsed[name] = value.strip()
    return parsed
