"""Label images from class names alone with CLIP, and adapt to them with no labels."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sealegs.classifier import Classifier
    from sealegs.errors import SealegsError
    from sealegs.inputs.classes import ClassSpec
    from sealegs.inputs.embedding_file import EmbeddingFile
    from sealegs.inputs.embeddings import Embeddings
    from sealegs.inputs.folder import Folder
    from sealegs.model.loading import load_model
    from sealegs.result import Result

__all__ = [
    "ClassSpec",
    "Classifier",
    "EmbeddingFile",
    "Embeddings",
    "Folder",
    "Result",
    "SealegsError",
    "load_model",
]

# Names load on first use, so that `sealegs --help` does not wait for torch.
_MODULE_OF = {
    "ClassSpec": "inputs.classes",
    "Classifier": "classifier",
    "EmbeddingFile": "inputs.embedding_file",
    "Embeddings": "inputs.embeddings",
    "Folder": "inputs.folder",
    "Result": "result",
    "SealegsError": "errors",
    "load_model": "model.loading",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'sealegs' has no attribute {name!r}")
    return getattr(import_module(f"sealegs.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
