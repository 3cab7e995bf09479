"""The folder that holds one state file a stream."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from sealegs.atomic import check_writable, remove_drafts
from sealegs.classifier import Classifier
from sealegs.errors import SealegsError
from sealegs.model.backbones import RecordedModel
from sealegs.server.stream import StreamStats
from sealegs.state import read_state

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
NAME_RULE = "a stream's name is a letter or digit, then up to 63 letters, digits, dots, dashes or _"
_FILE_NAME = re.compile(r"stream-(.+)\.safetensors")


class StateFolder:
    """The folder of saved streams. It is locked while open, or two services would overwrite each other."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        # A state holds embeddings of the latest frames.
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        check_writable(self.path / ".lock")
        self._lock = FileLock(self.path / ".lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise SealegsError(f"another service is using {path}; give each its own --state-dir") from None

    def close(self) -> None:
        self._lock.release()

    def file_for(self, name: str) -> Path:
        """A capital is written as + and its small letter, since many file systems take the two as one."""
        if not re.fullmatch(NAME_PATTERN, name):
            raise SealegsError(NAME_RULE)
        spelled = re.sub("[A-Z]", lambda capital: f"+{capital[0].lower()}", name)
        return self.path / f"stream-{spelled}.safetensors"

    def saved_streams(self, like: Classifier) -> Iterator[tuple[str, Classifier, StreamStats]]:
        for name, file in _streams_in(self.path):
            with _left_as_it_is(file):
                yield name, *self._load(name, file, like)

    def _load(self, name: str, file: Path, like: Classifier) -> tuple[Classifier, StreamStats]:
        if not re.fullmatch(NAME_PATTERN, name) or self.file_for(name).name != file.name:
            raise SealegsError(f"{file} does not have the name of a stream's file")
        classifier = Classifier.load(file, like.model, method=like.method_name)
        classifier.check_settings(file, like.classes, like.seed, dict(like.options))
        remove_drafts(file)
        return classifier, StreamStats.model_validate(read_state(file)[0].notes)


def recorded_model_in(folder: Path) -> RecordedModel | None:
    """Give the model of the first saved stream. `saved_streams` refuses any that has another."""
    for _, file in _streams_in(folder):
        with _left_as_it_is(file):
            return read_state(file)[0].recorded_model(file)
    return None


def _streams_in(folder: Path) -> Iterator[tuple[str, Path]]:
    for file in sorted(folder.iterdir()) if folder.is_dir() else ():
        if found := _FILE_NAME.fullmatch(file.name):
            yield re.sub(r"\+(.)", lambda capital: capital[1].upper(), found[1]), file


@contextmanager
def _left_as_it_is(file: Path) -> Iterator[None]:
    try:
        yield
    except (SealegsError, ValidationError) as error:
        cause = error if isinstance(error, SealegsError) else f"{file} has unknown notes"
        raise SealegsError(f"{cause}. It is left as it is: move it, or use another --state-dir") from error
