"""JSON that people write or edit: split files and fixed orders."""

from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from sealegs.errors import SealegsError, brief

Content = TypeVar("Content")


def read_checked_json(path: Path, kind: type[Content], form: str) -> Content:
    try:
        return TypeAdapter(kind).validate_json(path.read_text("utf-8-sig"))
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"[{step!r}]" for step in problem["loc"])
        cause = problem["msg"] + (f" at {place}" if place else "")
        raise SealegsError(f"{path} must be JSON {form} ({cause})") from error
    except (OSError, UnicodeDecodeError) as error:
        raise SealegsError(f"cannot read {path}: {brief(error)}") from error
