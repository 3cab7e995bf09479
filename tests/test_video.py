"""Clips as a source: which frames are taken, what damage costs, and every feature on frames."""

import json
import os
import pickle
import random
import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from clips import number_in, picture, write_clip
from helpers import CLASSES, NAMES, ids, rows
from PIL import Image

from sealegs import Classifier, Review, SealegsError, extras, open_source, write_segments
from sealegs.cluster.jobs import portions, shards_of
from sealegs.inputs import video

FRONT_INDEX = {"movflags": "faststart"}
KINDS = {
    "plain.mp4": {"muxing": FRONT_INDEX},
    "plain.mkv": {},
    "plain.ts": {},
    "open-groups.mp4": {"x264-params": "open-gop=1:b-adapt=0:scenecut=0", "muxing": FRONT_INDEX},
    "strips.mp4": {"x264-params": "intra-refresh=1:b-adapt=0:scenecut=0:bframes=3", "muxing": FRONT_INDEX},
    "hevc.mov": {
        "codec": "libx265",
        "preset": "ultrafast",
        "x265-params": "log-level=0",
        "muxing": FRONT_INDEX,
    },
    "vp9.webm": {"codec": "libvpx-vp9", "deadline": "realtime", "cpu-used": "8"},
    "mpeg4.avi": {"codec": "mpeg4", "bf": "2"},
}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return {name: write_clip(folder / name, 200, **settings) for name, settings in KINDS.items()}


@pytest.fixture
def clip(clips, photos):
    return Path(shutil.copy(clips["plain.mp4"], photos.parent / "gate.mp4"))


def shown(item):
    try:
        return number_in(item.load())
    except SealegsError as error:
        return str(error)


def frames_of(path, **options):
    return [(item.frame.time, shown(item)) for item in open_source(path, **options).items()]


@pytest.mark.parametrize("kind", KINDS)
def test_each_row_has_the_frame_of_its_time_in_any_order(clips, kind):
    assert frames_of(clips[kind]) == [(second, 25 * second) for second in range(8)]
    assert frames_of(clips[kind], fps=0.3) == [(0, 0), (3.333, 83), (6.667, 166)]
    source = open_source(clips[kind], fps=25)
    assert [*map(shown, source.items())] == [*range(200)]
    order, read = random.Random(0).sample(range(200), 25), source.random_access().read
    assert [number_in(read(row)) for row in order] == order


def test_a_frame_is_taken_once_however_high_the_rate(clips):
    assert [number for _, number in frames_of(clips["plain.mkv"], fps=1000)] == [*range(200)]


@pytest.mark.parametrize("name", ["varying.mp4", "varying.mkv"])
def test_a_variable_rate_goes_by_the_clock(tmp_path, name):
    times = [0, 100, 200, 950, 1100, 1200, 5000, 5400, 6000, 6100]
    assert frames_of(write_clip(tmp_path / name, times=times)) == [(0, 0), (1, 3), (2, 5), (5, 6), (6, 8)]


def test_a_rate_of_29_97_does_not_drift(tmp_path):
    found = frames_of(
        write_clip(tmp_path / "a.mkv", 300, rate=Fraction(30000, 1001), preset="ultrafast"), fps=0.2
    )
    assert found == [(0, 0), (5, 149), (10, 299)]


def test_recordings_put_end_to_end_lose_no_frames(clips, tmp_path):
    (joined := tmp_path / "joined.ts").write_bytes(2 * clips["plain.ts"].read_bytes())
    assert frames_of(joined, fps=0.25) == [(0, 0), (4, 100), (8, 0), (12, 100)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_frames_stand_as_a_player_shows_them(tmp_path, degrees, mirrored):
    file = write_clip(
        tmp_path / "a.mp4", 1, prepare=lambda s: s.set_display_rotation(degrees, mirrored), crf="5"
    )
    [item] = open_source(file).items()
    expected = np.rot90(np.asarray(Image.fromarray(picture(0)).convert("L")), degrees // 90)
    difference = np.asarray(item.load().convert("L"), int) - expected[:, :: -1 if mirrored else 1]
    assert np.abs(difference).mean() < 4


def test_wide_pixels_are_stretched(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    [item] = open_source(write_clip(tmp_path / "a.mp4", 1, prepare=widen)).items()
    assert item.load().size == (144, 64)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "mpeg4.avi"])
@pytest.mark.parametrize("damage", ["cut", "zeros", "junk"])
def test_damage_costs_only_the_frames_near_it_and_gets_a_row(clips, tmp_path, kind, damage):
    content = clips[kind].read_bytes()
    start, size = len(content) // 2, len(content) // 5
    filling = bytes(size) if damage == "zeros" else random.Random(0).randbytes(size)
    (file := tmp_path / kind).write_bytes(
        content[:start] + (damage != "cut") * (filling + content[start + size :])
    )
    found = frames_of(file)
    assert found[:3] == [(0, 0), (1, 25), (2, 50)]
    assert all(number in (25 * time, video.reader.DAMAGED) for time, number in found)
    # A transport stream has no end mark, so any part of one is whole.
    assert video.reader.DAMAGED in dict(found).values() or (kind, damage) == ("plain.ts", "cut")


def test_a_keyframe_that_lost_part_of_itself_on_the_way_is_not_trusted(clips, tmp_path):
    with av.open(clips["plain.ts"]) as container:
        keyframes = [packet for packet in container.demux() if packet.is_keyframe]
        start, row = keyframes[2].pos + 3 * 188, (keyframes[2].pts - keyframes[0].pts) // 3600
    content = clips["plain.ts"].read_bytes()
    (file := tmp_path / "lossy.ts").write_bytes(content[:start] + content[start + 188 :])
    found = dict(frames_of(file, fps=25))
    assert [found[(row + step) / 25] for step in (-10, 2, 40)] == [row - 10, video.reader.DAMAGED, row + 40]


def test_the_last_frame_before_a_cut_ends_at_the_cut(clip):
    os.truncate(clip, clip.stat().st_size // 2)
    whole, lost = open_source(clip, fps=0.1).items()
    assert 3 < whole.frame.end < 5
    assert shown(lost) == video.reader.DAMAGED


def test_a_folder_of_archives_and_clips_gives_both(photos, clip):
    shutil.make_archive((folder := photos.with_name("mixed")) / "shard", "zip", photos / "a")
    shutil.move(clip, folder)
    assert [open_source(folder, fps=fps).size for fps in (None, 1)] == [4, 12]


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile gate.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXTINF:8,\ngate.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(sealegs, clips, clip, text):
    shutil.copy(clips["plain.ts"], "gate.ts")
    for name in ("list.mp4", "list.m3u8"):
        Path(name).write_text(text)
    assert "a playlist is not followed" in sealegs("classify", "list.mp4", "--classes", NAMES, status=1).err
    assert "must be a folder" in sealegs("classify", "list.m3u8", "--classes", NAMES, status=1).err


def test_a_clip_that_cannot_be_opened_costs_one_row(sealegs, clip):
    Path("empty.mp4").touch()
    os.mkfifo("pipe.mp4")
    for name in ("concat:a%d.mp4", "=é.MP4"):
        shutil.copy(clip, name)
    table = rows(
        sealegs("classify", "empty.mp4", "pipe.mp4", "concat:a%d.mp4", "=é.MP4", "--classes", NAMES).out
    )
    assert [row["error"] for row in table] == [
        "the file is empty",
        "a pipe or a device, not a file",
        *[""] * 16,
    ]
    assert [table[2]["path"], table[-1]["path"]] == ["concat:a%d.mp4#t=0.000", "./=é.MP4#t=7.000"]


def test_a_folder_s_clips_need_fps_and_named_ones_do_not(sealegs, photos, clip):
    shutil.copy(clip, photos / "a" / "05.mp4")
    done = sealegs("classify", "photos", "--classes", NAMES, "-o", "stills.jsonl")
    assert "1 .mp4; clips are read from a folder if you give --fps 1" in done.err
    assert "time" not in json.loads(Path("stills.jsonl").read_text().splitlines()[0])
    done = sealegs("classify", "photos", "--classes", NAMES, "--fps", 0.25)
    assert "Skipped" not in done.err
    expected = ["a/04.png", "a/05.mp4#t=0.000", "a/05.mp4#t=4.000", "a/07.png"]
    assert [row["path"] for row in rows(done.out)][5:9] == expected
    Path("list.txt").write_text("photos/00.png\ngate.mp4\n")
    assert ids(open_source("list.txt")) == ids(open_source("photos/00.png", "gate.mp4"))
    assert open_source("list.txt").size == 9


@pytest.mark.parametrize("fps", [0, -1, 1001, "nan", "inf"])
def test_a_bad_rate_is_refused(sealegs, clip, fps):
    assert "fps is a number" in sealegs("classify", clip, "--classes", NAMES, "--fps", fps, status=1).err


def test_without_the_extra_the_message_says_how_to_get_it(sealegs, clip, monkeypatch):
    monkeypatch.setitem(extras._PACKAGES, "video", ("no_such_package",))
    for words in (["gate.mp4"], ["photos", "--fps", 1]):
        assert 'pip install ".[video]"' in sealegs("classify", *words, "--classes", NAMES, status=1).err
    assert 'pip install ".[video]"' in sealegs("classify", "photos/00.png", clip, "--classes", NAMES).err


def test_a_clip_in_a_list_of_images_points_to_open_source(model, clip):
    assert "open_source" in Classifier(CLASSES, model=model).predict([clip]).errors[0]


def test_tables_have_the_time_as_a_number_and_an_embedding_file_keeps_it(sealegs, clip):
    command = ["--classes", NAMES, "--segments"]
    sealegs("classify", "photos/00.png", "gate.mp4", "--fps", 2, *command, "direct.csv", "-o", "t.jsonl")
    records = [*map(json.loads, Path("t.jsonl").read_text().splitlines())]
    assert [record["time"] for record in records] == [None, *np.arange(0, 8, 0.5)]
    sealegs("embed", "photos/00.png", "gate.mp4", "--fps", 2, "-o", "e.parquet")
    sealegs("classify", "e.parquet", *command, "stored.csv", "-o", "t.parquet")
    assert pq.read_table("t.parquet").to_pylist() == records
    assert Path("stored.csv").read_bytes() == Path("direct.csv").read_bytes()


def test_cached_frames_are_not_decoded_under_any_name_or_rate(model, clip, monkeypatch):
    classifier, decoded = Classifier(CLASSES, "zero-shot", model, cache=True), []
    fresh = classifier.predict(open_source(clip, fps=2, cache=False))
    read_frame = video.read_frame
    monkeypatch.setattr(video, "read_frame", lambda index, row: decoded.append(row) or read_frame(index, row))
    classifier.predict(open_source(clip))
    moved = clip.rename(clip.with_name("moved.mp4"))
    resumed = classifier.predict(open_source(moved, fps=2))
    assert decoded == [*range(8), *range(1, 16, 2)]
    assert np.array_equal(resumed.probabilities, fresh.probabilities)
    write_clip(moved, 25, prepare=lambda stream: stream.set_display_rotation(90))
    assert not classifier.predict(open_source(moved)).rows[0].from_cache


def test_a_clip_that_changes_once_it_is_open_gives_no_wrong_frame(clip):
    source = open_source(clip)
    write_clip(clip, 200, crf="40")
    assert {*map(shown, source.items())} == {"the clip has changed since it was opened"}


def test_segments_follow_the_labels_and_end_with_their_clip(model, clip, tmp_path):
    source = open_source(clip, shutil.copy(clip, tmp_path / "next.mp4"))
    result = Classifier(CLASSES, "zero-shot", model).predict(source)
    labels, confidences = [0, 0, 1, 1, 1, 1, 0, 0, 0, *[2] * 7], [0.6, 0.8, 0.9, 0.4, *[0.9] * 12]
    result.probabilities[:] = np.eye(4)[labels] * np.array(confidences)[:, None]
    write_segments(result.withhold_below(0.5), source, file := tmp_path / "segments.csv")
    assert [" ".join([Path(row.pop("path")).stem, *row.values()]) for row in rows(file.read_text())] == [
        "gate 0.000 2.000 forest 0.7000",
        "gate 2.000 3.000 river 0.9000",
        "gate 4.000 6.000 river 0.9000",
        "gate 6.000 8.000 forest 0.9000",
        "next 0.000 1.000 forest 0.9000",
        "next 1.000 8.000 annual crop land 0.9000",
    ]


def test_segments_need_a_clip_and_a_file_of_their_own(sealegs, clip):
    command = ["--classes", NAMES, "--segments", "s.csv"]
    assert "give --fps" in sealegs("classify", "photos", *command, status=1).err
    assert "two outputs" in sealegs("classify", clip, *command, "-o", "s.csv", status=1).err


def test_frames_are_taught_shown_sorted_and_scored(sealegs, clip):
    Path("answers.csv").write_text(f"path,label\ngate.mp4#t=2,river\n{clip}#t=5.000,forest\n")
    command = ["classify", "gate.mp4", "--classes", NAMES]
    done = sealegs(
        *command, "--labels", "answers.csv", "--report", "r.html", "--link-into", "sorted", "--ask", 2
    )
    assert [row["label"] for row in rows(done.out) if row["status"] == "taught"] == ["river", "forest"]
    assert "data:image/webp" in Path("r.html").read_text()
    assert number_in(Image.open("sorted/river/gate.mp4#t=2.000.jpg")) == 50
    assert all("#t=" in row["path"] for row in rows(Path("ask.csv").read_text()))
    assert "8 images" in sealegs(*command, "--truth", "sorted").err.partition("failed")[2]


def test_a_review_shows_and_answers_frames(model, clip, tmp_path):
    with Review(Classifier(CLASSES, model=model), open_source(clip), tmp_path / "answers.csv") as review:
        review.wait()
        (file := tmp_path / "picture.jpg").write_bytes(review.picture(3))
        review.answer({3: "river"})
    assert number_in(Image.open(file)) == 75
    assert rows((tmp_path / "answers.csv").read_text()) == [{"path": f"{clip}#t=3.000", "label": "river"}]


def test_frames_travel_to_a_worker_undecoded(clip):
    shards = [
        shard for piece in portions(open_source(clip, fps=5), 2) for shard in shards_of(Path.cwd(), piece)
    ]
    sent = [pickle.dumps(shard) for shard in shards]
    assert len(sent) > 1
    assert max(map(len, sent)) < picture(0).nbytes
    assert [shown(item) for each in sent for item in pickle.loads(each).items] == [*range(0, 200, 5)]
