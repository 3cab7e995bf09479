"""Where sealegs keeps what it can compute again."""

import os
from pathlib import Path

from platformdirs import user_cache_path

FOLDER_VARIABLE = "SEALEGS_CACHE"
# Each format version has its own name.
TENSORS_FOLDER = "tensors-v1"


def cache_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get(FOLDER_VARIABLE) or user_cache_path("sealegs", False))


def make_private(folder: Path) -> None:
    """Embeddings tell much about private photos and class names."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
