"""A stream's rows as a source. Its images are encoded once, into a cache in the output folder."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL.Image import Image

from sealegs.atomic import write_atomically
from sealegs.batch import Feature
from sealegs.bench.sets import LabelledSet
from sealegs.bench.streams import Indices, Stream
from sealegs.cache import Cache
from sealegs.inputs.embeddings import EmbeddingFile, with_no_image
from sealegs.inputs.encoder import encode
from sealegs.inputs.source import Images, Item, Source
from sealegs.model.clip import Model
from sealegs.model.devices import device_name
from sealegs.rows import Chunk, Progress, Row, rechunk, reporting

_TIMES_FILE = "encoding-times.json"
_IMAGES_AT_A_TIME = 16
_EMBEDDINGS_AT_A_TIME = 256


class StreamSource(Source):
    """A benchmark's stream with no paths and no labels, from after the `done` rows of an unfinished run."""

    has_images = False

    def __init__(self, stream: Stream, folder: Path, seed: int, done: int = 0) -> None:
        self._stream, self._folder, self._seed, self._done = stream, folder, seed, done
        self.size = len(stream) - done

    def items(self) -> Iterator[Item]:
        return (with_no_image(place, Row(None)) for place in range(self._done, len(self._stream)))

    def stored_chunks(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Chunk]:
        if (mix := self._stream.mix) is None:
            return self._part_by_part(model, features, self._done)
        return _take(Chunk.join(list(self._part_by_part(model, features, 0))), mix[self._done :])

    def _part_by_part(self, model: Model, features: Mapping[str, Feature], done: int) -> Iterator[Chunk]:
        for part, rows in self._stream.parts:
            rows, done = rows[done:], max(0, done - len(rows))
            if isinstance(part.content, EmbeddingFile):
                chunks = _take(Chunk.join(list(encode(part.content, model, features))), rows)
            else:
                chunks = self._encode(model, features, part, [part.content[row] for row in rows])
                chunks = rechunk(chunks, _IMAGES_AT_A_TIME)
            yield from (Chunk([Row(None, row.error) for row in chunk.rows], chunk.batch) for chunk in chunks)

    def fill_cache(
        self, model: Model, features: Mapping[str, Feature], progress: Progress | None
    ) -> float | None:
        """Encode what the cache lacks, and return the seconds that the whole stream's encoding stands for."""
        seconds = 0.0
        for part, rows in self._stream.parts:
            if isinstance(part.content, EmbeddingFile):
                return None
            for name, feature in features.items():
                if feature.recipe is not None:
                    files = [part.content[row] for row in rows]
                    seconds += len(files) * self._seconds_an_image(
                        model, {name: feature}, part, files, progress
                    )
        return seconds

    def _seconds_an_image(
        self,
        model: Model,
        feature: Mapping[str, Feature],
        part: LabelledSet,
        files: Sequence[Path],
        progress: Progress | None,
    ) -> float:
        """The median keeps a pause or a busy spell out. Later runs read it from a file."""
        [(name, recipe)] = [(name, each.recipe) for name, each in feature.items()]
        # A chunk is large enough that its time does not depend on which thread finished first.
        size = max(model.crops_at_a_time, 2 * torch.get_num_threads())

        def timed(chunks: Iterator[Chunk]) -> list[float]:
            times, clock = [], time.perf_counter()
            for chunk in reporting(rechunk(chunks, size), progress, f"Encoding ({name})", len(files)):
                if encoded := sum(not (row.error or row.from_cache) for row in chunk.rows):
                    times.append((time.perf_counter() - clock) / encoded)
                clock = time.perf_counter()
            return times

        times, known = timed(self._encode(model, feature, part, files)), {}
        with suppress(OSError, ValueError):
            known = json.loads((self._folder / _TIMES_FILE).read_text())
        key = ascii(
            (model.maker.weights, device_name(model.image_device), recipe, part.name, str(part.corruption))
        )
        if key not in known:
            times = times or timed(self._encode(model, feature, part, files[:size], cached=False))
            known[key] = median(times or [0])
            with write_atomically(self._folder / _TIMES_FILE) as file:
                file.write(json.dumps(known).encode())
        return float(known[key])

    def _encode(
        self,
        model: Model,
        features: Mapping[str, Feature],
        part: LabelledSet,
        files: Sequence[Path],
        *,
        cached: bool = True,
    ) -> Iterator[Chunk]:
        if (corruption := part.corruption) and not part.already_corrupted:

            def corrupting(feature: Feature) -> Feature:
                def prepare(image: Image) -> torch.Tensor:
                    return feature.prepare(corruption.apply(image, self._seed))

                recipe = feature.recipe and f"{feature.recipe}, after {corruption} with seed {self._seed}"
                # The corruptions draw from NumPy's global generator.
                return replace(feature, prepare=prepare, recipe=recipe, thread_safe=False)

            features = {name: corrupting(feature) for name, feature in features.items()}
        return encode(Images(files), model.with_cache(Cache(self._folder) if cached else None), features)


def _take(whole: Chunk, wanted: Indices) -> Iterator[Chunk]:
    readable = np.array([row.error is None for row in whole.rows])
    place_in_batch = readable.cumsum() - 1
    for start in range(0, len(wanted), _EMBEDDINGS_AT_A_TIME):
        rows = wanted[start : start + _EMBEDDINGS_AT_A_TIME]
        batch = whole.batch[torch.from_numpy(place_in_batch[rows[readable[rows]]])]
        yield Chunk([whole.rows[row] for row in rows], batch)
