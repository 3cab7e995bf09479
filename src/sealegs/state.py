"""The state file: tensors in safetensors, described by versioned JSON in its header."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from sealegs.atomic import write_atomically
from sealegs.errors import SealegsError, brief, quoted
from sealegs.inputs.classes import ClassSpec
from sealegs.methods import MethodChoice, is_outside, name_of
from sealegs.model.backbones import RecordedModel

FORMAT_VERSION = 2
# Version 1 differs only in that it holds no answers.
_READABLE_VERSIONS = (1, 2)

_DESCRIPTION_KEY = "sealegs"
_CHECKSUM_KEY = "sha256"


class Description(BaseModel):
    """What it takes to rebuild a classifier around its tensors."""

    version: int = FORMAT_VERSION
    method: str
    options: dict[str, Any]
    classes: tuple[ClassSpec, ...]
    model: str
    model_fingerprint: str
    seed: int
    dropped_updates: int
    answers: tuple[str | None, ...] = ()
    """These are the labels of the answered images, whose features are among the tensors."""
    notes: dict[str, Any] = {}
    """These are the caller's own, which the classifier does not read."""

    def recorded_model(self, path: object) -> RecordedModel:
        return RecordedModel(f"the state file {path}", self.model, self.model_fingerprint)

    def check_settings(
        self, path: object, classes: tuple[ClassSpec, ...] | None, seed: int | None, options: BaseModel
    ) -> None:
        """Refuse settings that differ from these. None stands for no setting, as does an unset option."""
        if classes not in (None, self.classes):
            names = quoted(",".join(spec.label for spec in self.classes))
            raise SealegsError(f"{path} was saved with other classes, or in another order: {names}")
        if seed not in (None, self.seed):
            raise SealegsError(
                f"{path} was saved with --seed {self.seed}, not {seed}; it cannot take another seed"
            )
        for name, asked in options.model_dump(mode="json", exclude_unset=True).items():
            if asked != (own := self.options[name]):
                raise SealegsError(
                    f"{path} was saved with {name}={own}, not {asked}; it cannot take other options"
                )

    def method_to_load(self, path: object, given: MethodChoice | None) -> MethodChoice:
        if given is None:
            if is_outside(self.method):
                raise SealegsError(
                    f"{path} was saved by the outside method {self.method!r}, and a file cannot make sealegs "
                    "import code; give that method"
                )
            return self.method
        # Only the class's name is compared. A module's changes when it is run as a script, or moved.
        if name_of(given).partition(":")[2 if is_outside(self.method) else 0] != self.method.split(":")[-1]:
            raise SealegsError(f"{path} was saved with the method {self.method}, not {name_of(given)}")
        return given


def write_state(path: Path, description: Description, tensors: Mapping[str, Tensor]) -> None:
    text = description.model_dump_json()
    copies = {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
    content = safetensors.torch.save(copies, {_DESCRIPTION_KEY: text, _CHECKSUM_KEY: _checksum(text, copies)})
    with write_atomically(path) as file:
        file.write(content)


def read_state(path: Path) -> tuple[Description, dict[str, Tensor]]:
    if not path.is_file():
        raise SealegsError(f"no such state file: {path}")
    try:
        # With "pt", safetensors opens the path twice, and could mix two of a service's snapshots.
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if _DESCRIPTION_KEY not in header:
                raise SealegsError(f"{path} is not a sealegs state file")
            text = header[_DESCRIPTION_KEY]
            if (version := json.loads(text)["version"]) not in _READABLE_VERSIONS:
                raise SealegsError(f"{path} has state format {version!r}; upgrade sealegs to read it")
            # The clones keep any tensor from resting on the file, which may change later.
            tensors = {name: torch.from_numpy(file.get_tensor(name)).clone() for name in file.keys()}  # noqa: SIM118
        if header.get(_CHECKSUM_KEY) != _checksum(text, tensors):
            raise SealegsError(f"the state file {path} is damaged: its checksum does not match")
        return Description.model_validate_json(text), tensors
    except SealegsError:
        raise
    except OSError as error:
        raise SealegsError(f"cannot read the state file {path}: {brief(error)}") from error
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise SealegsError(f"the state file {path} is damaged, or is not one: {brief(error)}") from error


def _checksum(description: str, tensors: Mapping[str, Tensor]) -> str:
    """safetensors itself would not notice a changed byte in a tensor."""
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        array = tensors[name].numpy()
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode() + array.tobytes())
    return digest.hexdigest()
