"""The JSON that the service answers with."""

from pydantic import BaseModel

from sealegs.server.stream import StreamStats


class LabelledRow(BaseModel, use_attribute_docstrings=True):
    path: str
    """The file's name, as it was sent."""
    label: str | None
    """Null if the image failed, is a stranger or background, or is under the least confidence."""
    confidence: float | None
    zero_shot_label: str | None
    error: str | None
    status: str
    """One of labelled, taught, none (a stranger or background), unsure (too little confidence), failed."""


class StreamStatus(BaseModel, use_attribute_docstrings=True):
    name: str
    frozen: bool
    images: int
    """How many it has labelled since it was made or reset."""
    failed: int
    mean_confidence: float | None
    """This is the mean over its latest frames."""
    disagreement: float | None
    """The share of its latest labels that are not zero-shot's."""
    dropped_updates: int
    set_aside: int
    """How many of its images were strangers."""
    answers: int
    """How many images it has been taught."""
    warning: str | None
    """What to do if the model seems unable to tell the classes apart on this stream."""

    @staticmethod
    def of(name: str, stats: StreamStats) -> "StreamStatus":
        fields = StreamStatus.model_fields.keys() - {"name"}
        return StreamStatus(name=name, **{field: getattr(stats, field) for field in fields})


class Ready(BaseModel):
    ready: bool
    method: str
    model: str
    device: str
    precision: str


class Problem(BaseModel):
    detail: str
