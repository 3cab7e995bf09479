"""Label images from class names alone with CLIP, and adapt to them with no labels."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sealegs.batch import Batch, Feature
    from sealegs.classifier import Classifier
    from sealegs.contract import ContractError, check_method
    from sealegs.errors import SealegsError
    from sealegs.inputs.cache import Cache
    from sealegs.inputs.class_files import read_classes
    from sealegs.inputs.classes import ClassSpec
    from sealegs.inputs.embedding_file import EmbeddingFile
    from sealegs.inputs.embeddings import Embeddings
    from sealegs.inputs.folder import Folder
    from sealegs.inputs.opening import open_source
    from sealegs.methods.parts.method import LearningMethod, Method
    from sealegs.methods.parts.options import EnsembleOptions, Options
    from sealegs.methods.parts.prompt import LearnablePrompt
    from sealegs.model.loading import load_model
    from sealegs.result import Result

__all__ = [
    "Batch",
    "Cache",
    "ClassSpec",
    "Classifier",
    "ContractError",
    "EmbeddingFile",
    "Embeddings",
    "EnsembleOptions",
    "Feature",
    "Folder",
    "LearnablePrompt",
    "LearningMethod",
    "Method",
    "Options",
    "Result",
    "SealegsError",
    "check_method",
    "load_model",
    "open_source",
    "read_classes",
]

# Names load on first use, so that `sealegs --help` does not wait for torch.
_MODULE_OF = {
    "Batch": "batch",
    "Cache": "inputs.cache",
    "ClassSpec": "inputs.classes",
    "Classifier": "classifier",
    "ContractError": "contract",
    "EmbeddingFile": "inputs.embedding_file",
    "Embeddings": "inputs.embeddings",
    "EnsembleOptions": "methods.parts.options",
    "Feature": "batch",
    "Folder": "inputs.folder",
    "LearnablePrompt": "methods.parts.prompt",
    "LearningMethod": "methods.parts.method",
    "Method": "methods.parts.method",
    "Options": "methods.parts.options",
    "Result": "result",
    "SealegsError": "errors",
    "check_method": "contract",
    "load_model": "model.loading",
    "open_source": "inputs.opening",
    "read_classes": "inputs.class_files",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'sealegs' has no attribute {name!r}")
    return getattr(import_module(f"sealegs.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
