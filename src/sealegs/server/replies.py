"""The JSON that the service answers with."""

from pydantic import BaseModel

from sealegs.server.stream import Record


class Row(BaseModel, use_attribute_docstrings=True):
    path: str
    """The file's name, as it was sent."""
    label: str | None
    """Null if the image failed, is nearest to a background class, or is under the least confidence."""
    confidence: float | None
    zero_shot_label: str | None
    error: str | None


class StreamStatus(BaseModel, use_attribute_docstrings=True):
    name: str
    frozen: bool
    images: int
    """How many it has labelled since it was made or reset."""
    failed: int
    mean_confidence: float | None
    """Over its latest frames."""
    disagreement: float | None
    """The share of its latest labels that are not zero-shot's."""
    dropped_updates: int

    @staticmethod
    def of(name: str, record: Record) -> "StreamStatus":
        fields = StreamStatus.model_fields.keys() - {"name"}
        return StreamStatus(name=name, **{field: getattr(record, field) for field in fields})


class Ready(BaseModel):
    ready: bool
    method: str
    model: str
    device: str
    precision: str


class Problem(BaseModel):
    detail: str
