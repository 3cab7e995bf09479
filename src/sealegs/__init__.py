"""Label images from class names alone, and adapt to them with no labels."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sealegs.batch import Batch as Batch
    from sealegs.batch import Feature as Feature
    from sealegs.cache import Cache as Cache
    from sealegs.classifier import Classifier as Classifier
    from sealegs.cluster import ray_cluster as ray_cluster
    from sealegs.contract import ContractError as ContractError
    from sealegs.contract import check_method as check_method
    from sealegs.errors import SealegsError as SealegsError
    from sealegs.errors import WeakMatchWarning as WeakMatchWarning
    from sealegs.inputs.class_files import read_classes as read_classes
    from sealegs.inputs.classes import ClassSpec as ClassSpec
    from sealegs.inputs.embeddings import EmbeddingFile as EmbeddingFile
    from sealegs.inputs.embeddings import Embeddings as Embeddings
    from sealegs.inputs.loose_files import Folder as Folder
    from sealegs.inputs.opening import open_source as open_source
    from sealegs.inputs.source import Item as Item
    from sealegs.inputs.source import Source as Source
    from sealegs.methods.parts.method import LearningMethod as LearningMethod
    from sealegs.methods.parts.method import Method as Method
    from sealegs.methods.parts.method import TeachableMethod as TeachableMethod
    from sealegs.methods.parts.options import EnsembleOptions as EnsembleOptions
    from sealegs.methods.parts.options import Options as Options
    from sealegs.methods.parts.prompt import LearnablePrompt as LearnablePrompt
    from sealegs.model.loading import load_model as load_model
    from sealegs.model.progress import loading_progress as loading_progress
    from sealegs.outputs.class_folders import write_class_folders as write_class_folders
    from sealegs.outputs.embedding_file import write_embeddings as write_embeddings
    from sealegs.outputs.questions import write_questions as write_questions
    from sealegs.outputs.report import write_report as write_report
    from sealegs.outputs.segments import write_segments as write_segments
    from sealegs.outputs.table import TableWriter as TableWriter
    from sealegs.outputs.table import write_table as write_table
    from sealegs.result import Result as Result
    from sealegs.reviewing import Review as Review
    from sealegs.scoring.audit import Threshold as Threshold
    from sealegs.scoring.audit import draw_audit as draw_audit
    from sealegs.scoring.audit import find_threshold as find_threshold
    from sealegs.scoring.score import Score as Score
    from sealegs.scoring.score import score as score
    from sealegs.scoring.truth import read_answers as read_answers
    from sealegs.scoring.truth import read_truth as read_truth
    from sealegs.server import serve as serve
    from sealegs.server.limits import Limits as Limits
    from sealegs.server.review import serve_review as serve_review
    from sealegs.tally import Tally as Tally

# Names load on first use, so that `sealegs --help` does not wait for torch.
_NAMES_IN = {
    "batch": ["Batch", "Feature"],
    "cache": ["Cache"],
    "classifier": ["Classifier"],
    "cluster": ["ray_cluster"],
    "contract": ["ContractError", "check_method"],
    "errors": ["SealegsError", "WeakMatchWarning"],
    "inputs.class_files": ["read_classes"],
    "inputs.classes": ["ClassSpec"],
    "inputs.embeddings": ["EmbeddingFile", "Embeddings"],
    "inputs.loose_files": ["Folder"],
    "inputs.opening": ["open_source"],
    "inputs.source": ["Item", "Source"],
    "methods.parts.method": ["LearningMethod", "Method", "TeachableMethod"],
    "methods.parts.options": ["EnsembleOptions", "Options"],
    "methods.parts.prompt": ["LearnablePrompt"],
    "model.loading": ["load_model"],
    "model.progress": ["loading_progress"],
    "outputs.class_folders": ["write_class_folders"],
    "outputs.embedding_file": ["write_embeddings"],
    "outputs.questions": ["write_questions"],
    "outputs.report": ["write_report"],
    "outputs.segments": ["write_segments"],
    "outputs.table": ["TableWriter", "write_table"],
    "result": ["Result"],
    "reviewing": ["Review"],
    "scoring.audit": ["Threshold", "draw_audit", "find_threshold"],
    "scoring.score": ["Score", "score"],
    "scoring.truth": ["read_answers", "read_truth"],
    "server": ["serve"],
    "server.limits": ["Limits"],
    "server.review": ["serve_review"],
    "tally": ["Tally"],
}
_MODULE_OF = {name: module for module, names in _NAMES_IN.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'sealegs' has no attribute {name!r}")
    return getattr(import_module(f"sealegs.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
