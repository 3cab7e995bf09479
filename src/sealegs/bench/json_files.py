"""JSON that people write or edit: split files and fixed orders."""

from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from sealegs.errors import SealegsError
from sealegs.inputs.sheets import read_text

Content = TypeVar("Content")

_MOST_MEBIBYTES = 256


def read_checked_json(path: Path, kind: type[Content], form: str) -> Content:
    try:
        return TypeAdapter(kind).validate_json(read_text(path, _MOST_MEBIBYTES))
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"[{step!r}]" for step in problem["loc"])
        cause = problem["msg"] + (f" at {place}" if place else "")
        raise SealegsError(f"{path} must be JSON {form} ({cause})") from error
    except SealegsError as error:
        raise SealegsError(f"cannot read {path}: {error}") from error
