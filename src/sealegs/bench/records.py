"""What a run leaves on disk: its protocol, its scores, and its progress while it is unfinished."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from sealegs.atomic import write_atomically
from sealegs.errors import SealegsError, brief

FORMAT_VERSION = 1


class Protocol(BaseModel):
    """This is all that decides a result. A run is skipped only if one with its protocol has finished."""

    set: str
    corruptions: list[str]
    stream: str
    order: str
    images: int
    data_digest: str
    """This is a digest of the class names, and of each row's file and label, in order."""
    seed: int
    method: str
    method_digest: str
    """This is a digest of the method's source, so that an edited method runs again."""
    options: dict[str, Any]
    prompts: list[str]
    views: list[str]
    call: str
    batch: int | None
    model: str
    weights: str
    device: str

    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()[:16]


class Scores(BaseModel):
    """The figures are in percent. `zero_shot` is plain CLIP with the same prompts and images."""

    images: int
    accuracy: float
    class_mean: float
    zero_shot: float
    zero_shot_class_mean: float
    gain_low: float
    gain_high: float
    calibration_error: float

    @property
    def gain(self) -> float:
        return self.accuracy - self.zero_shot


class Needle(NamedTuple):
    """How a rare class was found. A false alarm is another class's image that got its label."""

    images: int
    found: int
    found_by_zero_shot: int
    false_alarms: int
    false_alarms_of_zero_shot: int


class SetAside(BaseModel):
    """`right` counts the images whose likeliest class is their own."""

    strangers: int
    strangers_set_aside: int
    right: int
    right_set_aside: int


class Outcome(BaseModel):
    """What the method said of each image so far, in the stream's order. An unreadable one has -1."""

    version: int = FORMAT_VERSION
    predictions: list[int] = []
    confidences: list[float] = []
    zero_shot_predictions: list[int] = []
    set_aside: list[int] = []
    """These are the places of the images that it took for strangers. Their predictions stand."""
    method_seconds: float = 0
    peak_gigabytes: float | None = None


class Record(BaseModel):
    version: int = FORMAT_VERSION
    protocol: Protocol
    environment: dict[str, str]
    classes: list[str]
    scores: Scores
    parts: dict[str, Scores]
    """These score the rare frames alone, or each corruption of a continual stream."""
    needle: Needle | None = None
    set_aside: SetAside | None = None
    encode_seconds: float | None
    dropped_updates: int
    outcome: Outcome

    @property
    def milliseconds_an_image(self) -> float:
        return 1000 * ((self.encode_seconds or 0) + self.outcome.method_seconds) / self.scores.images


Stored = TypeVar("Stored", Record, Outcome)


def write_json(path: Path, content: Record | Outcome) -> None:
    with write_atomically(path) as file:
        file.write(content.model_dump_json().encode())


def read_json(path: Path, kind: type[Stored]) -> Stored:
    try:
        content = json.loads(path.read_bytes())
        if (version := content["version"]) != FORMAT_VERSION:
            raise SealegsError(f"{path} has run format {version!r}; upgrade sealegs to read it")
        return kind.model_validate(content)
    except SealegsError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise SealegsError(f"{path} is damaged; delete it to run it again: {brief(error)}") from error
