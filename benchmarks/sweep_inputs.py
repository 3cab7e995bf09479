"""What the sweep runs on. Each input is made once, and kept in a store."""

import io
import random
import shutil
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cached_folder import cached_folder
from image_sets import read_set, stored
from labelled import EmbeddedSet, look_alikes
from PIL import Image

from sealegs import Cache, Classifier, Embeddings, Folder, load_model, open_source, write_embeddings

VIDEO_RATE, SECONDS_FILMED = 30, 10
MORE_THAN_THE_MEMORY = 5000


@dataclass(frozen=True)
class Input:
    path: Path
    size: int
    classes: list[str]
    cache: Path
    labels: list[str] | None = None


@dataclass
class Inputs:
    data: Path
    store: Path
    scratch: Path
    device: str
    precision: str

    @cached_property
    def model(self):
        return load_model(device=self.device, precision=self.precision)

    @cached_property
    def flowers(self):
        return read_set(self.data, "flowers-val")

    @cached_property
    def photos(self) -> list[Path]:
        """Some are of none of the classes, and are set aside."""
        files = [
            *self.flowers.files[::2][:700],
            *sorted((self.data / "images" / "strangers").rglob("*.jpg"))[:175],
        ]
        return random.Random(0).sample(files, len(files))

    @cached_property
    def full_state(self) -> Path:
        """keel with 100 classes, whose memory is full."""
        images = read_set(self.data, "caltech101")
        whole = EmbeddedSet(
            "SigLIP2", images.classes, stored(self.store, images, "SigLIP2", "auto"), images.labels
        )
        keel = Classifier(images.classes, model=self.model).fit(
            Embeddings(look_alikes(whole, MORE_THAN_THE_MEMORY))
        )
        keel.save(state := self.scratch / "full.safetensors")
        return state

    def empty_cache(self) -> Path:
        """It has the converted encoder and the classes, as after any earlier run, and no image."""
        return self._with_tensors(Path(tempfile.mkdtemp(dir=self.scratch)))

    def new(self, kind: str, size: int) -> Input:
        """Images that must all be encoded."""
        makers = {"folder": self._copies, "12 megapixels": self._mosaics, "video": self._film}
        if kind in makers:
            path = self._kept(f"new-{size}-{kind}{'.mp4' if kind == 'video' else ''}", makers[kind], size)
        else:
            path = self._kept(f"new-{size}.{kind}", _pack, self.new("folder", size).path)
        return Input(path, size, self.flowers.classes, self.empty_cache())

    def cached(self, kind: str, size: int) -> Input:
        """Images that are all in the cache, so that the rest of the work shows."""
        if kind == "video":
            given = self.new(kind, size)
            path, cache, classes, labels = given.path, given.cache, given.classes, None
        else:
            path, cache, classes, labels = cached_folder(self.data, self.store, size, self.model)
        self._with_tensors(cache)
        if kind == "embeddings":
            images = open_source(path, cache=cache)
            path = self._kept(
                f"embeddings-{size}.parquet", lambda file: write_embeddings(images, file, self.model)
            )
        elif kind != "folder":
            path = path if kind == "video" else self._kept(f"cached-{size}.{kind}", _pack, path)
            write_embeddings(open_source(path, cache=cache), self.scratch / "met.parquet", self.model)
        return Input(path, size, classes, cache, labels)

    def _with_tensors(self, cache: Path) -> Path:
        if not (link := cache / "tensors-v1").exists():
            link.symlink_to(Cache().folder / "tensors-v1")
        return cache

    def _kept(self, name: str, make, *arguments) -> Path:
        if not (path := self.store / name).exists():
            make(draft := self.scratch / name, *arguments)
            shutil.move(draft, path)
        return path

    def _copies(self, folder: Path, count: int) -> None:
        folder.mkdir()
        for number, file in enumerate(self.photos[:count]):
            shutil.copy(file, folder / f"{number:04}.jpg")

    def _mosaics(self, folder: Path, count: int) -> None:
        folder.mkdir()
        for number in range(count):
            self._mosaic(random.Random(number)).save(folder / f"{number:04}.jpg", quality=90)

    def _mosaic(self, draws: random.Random) -> Image.Image:
        """Of photos at their own size. One enlarged photo would make a far smaller and quicker file."""
        sheet = Image.new("RGB", (4000, 3000))
        for top in range(0, sheet.height, 250):
            for left in range(0, sheet.width, 250):
                sheet.paste(Image.open(draws.choice(self.photos)), (left, top))
        return sheet

    def _film(self, file: Path, seconds: int) -> None:
        """The same shot over and over. Each time its frames have other digests, and so are encoded anew."""
        shot = self._kept("shot.mp4", self._shot)
        with av.open(file, "w") as film:
            for turn in range(seconds // SECONDS_FILMED):
                with av.open(shot) as part:
                    own = part.streams.video[0]
                    stream = film.streams.video[0] if turn else film.add_stream_from_template(own)
                    for packet in (packet for packet in part.demux(own) if packet.size):
                        shift = int(turn * SECONDS_FILMED / own.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        film.mux(packet)

    def _shot(self, file: Path) -> None:
        """A pan with noise, at 8 Mbit/s. It has x264's own keyframes, which are far apart."""
        scene, noise = np.asarray(self._mosaic(random.Random(0))), np.random.default_rng(0)
        with av.open(file, "w") as shot:
            stream = shot.add_stream(
                "libx264", VIDEO_RATE, {"preset": "veryfast", "b": "8M"}, width=1920, height=1080
            )
            for step in range(SECONDS_FILMED * VIDEO_RATE):
                view = scene[3 * step : 3 * step + 1080, 5 * step : 5 * step + 1920]
                pixels = np.minimum(view, 250) + noise.integers(0, 6, (1080, 1920, 1), np.uint8)
                shot.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            shot.mux(stream.encode())


def _pack(file: Path, folder: Path) -> None:
    contents = ((item.id, item.read()) for item in Folder(folder).items())
    if file.suffix == ".zip":
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in contents:
                archive.writestr(name, content)
    elif file.suffix == ".parquet":
        images = [{"bytes": content, "path": name} for name, content in contents]
        pq.write_table(pa.table({"image": images}), file, row_group_size=1000)
    elif file.suffix == ".txt":
        file.write_text("".join(f"{folder / name}\n" for name in Folder(folder).files))
    else:
        with tarfile.open(file, "w:gz" if file.suffix == ".tgz" else "w") as archive:
            for name, content in contents:
                (header := tarfile.TarInfo(name)).size = len(content)
                archive.addfile(header, io.BytesIO(content))
