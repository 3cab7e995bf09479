"""Any methods, on any sets and streams."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from sealegs.bench.corruptions import ALL_AT_FULL_STRENGTH, Corruption
from sealegs.bench.finding import DataFolders
from sealegs.bench.hard_streams import HARD_KINDS, MIXED, draw_hard_streams, with_strangers
from sealegs.bench.report import Entry, method_label
from sealegs.bench.runner import CALLS, Contender, Runner
from sealegs.bench.sets import LabelledSet
from sealegs.bench.streams import CONTINUAL, KINDS, Stream, continual_stream, draw_stream, read_stream
from sealegs.errors import SealegsError, quoted
from sealegs.inputs.embeddings import EmbeddingFile
from sealegs.methods import find_method
from sealegs.model.backbones import BACKBONES, PAPER_MODEL, SECOND_ENCODERS, names_in


def contenders_from(methods: Sequence[str], settings: Mapping[str, str]) -> list[Contender]:
    """A setting goes to every method that has that option, or as METHOD.OPTION to one."""
    contenders, used = [], set()
    for method in methods:
        options_type, own = find_method(method).options_type, {}
        # The settings for one method come last, and win.
        for key in sorted(settings, key=lambda key: "." in key):
            owner, _, name = key.rpartition(".")
            if owner == method.replace("-", "_") or (not owner and name in options_type.model_fields):
                own[name] = settings[key]
                used.add(key)
        options_type.parse(method, own)
        contenders.append(Contender(method, own))
    if unused := [key for key in settings if key not in used]:
        raise SealegsError(f"none of {', '.join(methods)} has the option {quoted(unused[0])}")
    return contenders


@dataclass(frozen=True)
class Grid:
    sets: Sequence[str]
    data: DataFolders
    contenders: Sequence[Contender]
    kinds: Sequence[str] = ("shuffled",)
    calls: Sequence[str] = ("step",)
    corruptions: Sequence[Corruption] = ()
    model: str | None = None
    """None is the backbone that made an embedding file, or else the paper's first."""
    limit: int | None = None
    orders: Path | None = None
    strangers: Path | None = None

    def __post_init__(self) -> None:
        if unknown := [kind for kind in self.kinds if kind not in (*KINDS, *HARD_KINDS)]:
            raise SealegsError(
                f"unknown stream {quoted(unknown[0])}; choose from {', '.join((*KINDS, *HARD_KINDS))}"
            )
        if (MIXED in self.kinds) != (self.strangers is not None):
            raise SealegsError(f"the stream {MIXED} and --strangers, which gives its images, go together")
        if unknown := [call for call in self.calls if call not in CALLS]:
            raise SealegsError(f"unknown call {quoted(unknown[0])}; choose from {', '.join(CALLS)}")
        if self.orders and (self.limit or {CONTINUAL, *HARD_KINDS} & {*self.kinds}):
            raise SealegsError(
                "--orders fixes the rows, so it cannot go with --limit, or a continual or hard stream"
            )

    def run(self, runner: Runner) -> list[Entry]:
        return [
            Entry(method_label(each.method, each.settings), runner.run(stream, each, model, call))
            for (stream, model), call, each in product(
                self.streams_and_models(runner), self.calls, self.contenders
            )
        ]

    def streams_and_models(self, runner: Runner) -> list[tuple[Stream, str]]:
        """Every set is found, and every method built, before hours are spent on the first."""
        tasks = list(self._tasks(runner.seed, images=False))
        contents = [part.content for stream, _ in tasks for part, _ in stream.parts]
        files = [content.features for content in contents if isinstance(content, EmbeddingFile)]
        stored = set.intersection(*files) if files else set()
        if sum(runner.needs_images(contender, tasks[0][1], stored) for contender in self.contenders):
            return list(self._tasks(runner.seed, images=True))
        return tasks

    def _tasks(self, seed: int, *, images: bool) -> Iterator[tuple[Stream, str]]:
        for name in self.sets:
            streams = []
            if plain_kinds := [kind for kind in self.kinds if kind != CONTINUAL]:
                for corruption in self.corruptions or (None,):
                    labelled = self._find(name, corruption, images=images)
                    streams += [each for kind in plain_kinds for each in self._streams(labelled, kind, seed)]
            if CONTINUAL in self.kinds:
                corruptions = self.corruptions or ALL_AT_FULL_STRENGTH
                parts = [self._find(name, corruption, images=True) for corruption in corruptions]
                streams.append(continual_stream(parts, seed, self.limit))
            yield from ((stream, self._model_for(stream.set)) for stream in streams)

    def _find(self, name: str, corruption: Corruption | None, *, images: bool) -> LabelledSet:
        found = self.data.find(name, model=self.model, images=images, corruption=corruption)
        # a/test and b/test must not share a name in the tables.
        namesakes = sum(Path(other).stem == Path(name).stem for other in self.sets)
        return replace(found, name=name) if namesakes > 1 else found

    def _streams(self, labelled: LabelledSet, kind: str, seed: int) -> list[Stream]:
        if self.strangers and kind == MIXED:
            return [with_strangers(labelled, self.strangers, seed, self.limit)]
        if kind in HARD_KINDS:
            return draw_hard_streams(labelled, kind, seed, self.limit)
        if self.orders:
            return [read_stream(labelled, kind, self.orders)]
        return [draw_stream(labelled, kind, seed, self.limit)]

    def _model_for(self, labelled: LabelledSet) -> str:
        if self.model is not None:
            return self.model
        # Only short names are taken, since a file must not choose what is downloaded.
        made_by = labelled.content.model_name if isinstance(labelled.content, EmbeddingFile) else None
        return made_by if made_by and {*names_in(made_by)} <= {*BACKBONES, *SECOND_ENCODERS} else PAPER_MODEL
