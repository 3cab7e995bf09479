"""The runner and the commands, on the tiny model."""

import csv
import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import CLASSES, noise_image
from PIL import Image

from sealegs import Classifier
from sealegs.bench.finding import DataFolders
from sealegs.bench.paper.ablations import ABLATIONS
from sealegs.bench.runner import Contender, Runner
from sealegs.bench.streams import draw_stream
from sealegs.cli import run
from sealegs.model.image import ImageEncoder

pytestmark = pytest.mark.filterwarnings("ignore:.*as published")


def write_set(folder, count=24, classes=CLASSES):
    for number in range(count):
        path = folder / classes[number % len(classes)] / f"{number:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise_image(number).save(path)
    return folder


def write_coop_set(folder, images, split):
    files = sorted(write_set(folder / images, 8).rglob("*.png"))
    rows = [[f"{f.parent.name}/{f.name}", CLASSES.index(f.parent.name), f.parent.name] for f in files]
    (folder / f"split_zhou_{split}.json").write_text(json.dumps({"test": rows}))


@pytest.fixture
def stream(tmp_path):
    return draw_stream(DataFolders().find(str(write_set(tmp_path / "set"))), "shuffled", 0)


@pytest.fixture
def encoded(monkeypatch):
    """How many crops each call of the image encoder took."""
    counts, embed = [], ImageEncoder.embed
    monkeypatch.setattr(
        ImageEncoder, "embed", lambda s, x: counts.append(x.shape[:-3].numel()) or embed(s, x)
    )
    return counts


@pytest.fixture
def bench(tmp_path, model_folder, capsys):
    def command(*words, status=0):
        common = ["--model", model_folder, "-o", tmp_path / "out", "--device", "cpu"]
        assert run(["bench", *map(str, [*words, *common])]) == status
        return capsys.readouterr()

    return command


def rows_in(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("call", ["step", "fit_predict"])
@pytest.mark.parametrize("method", ["tda", "cotta"])
def test_a_run_scores_what_the_classifier_gives(stream, tmp_path, model, model_folder, method, call):
    record = Runner(tmp_path / "out", device="cpu").run(stream, Contender(method), str(model_folder), call)
    images = [stream.set.content[row].read_bytes() for row in stream.parts[0][1]]
    result = getattr(Classifier(stream.set.classes, method, model), call)(images)
    truth = np.array(stream.set.classes)[stream.labels]
    np.testing.assert_allclose(record.outcome.confidences, result.confidences, atol=1e-4)
    assert record.scores.accuracy == pytest.approx(100 * np.mean(truth == result.labels))
    assert record.scores.zero_shot == pytest.approx(100 * np.mean(truth == result.zero_shot_labels))


def test_the_labels_do_not_reach_the_method(stream, tmp_path, model_folder):
    runner, contender = Runner(tmp_path / "out"), Contender("scp", {"batch_size": 5, "alpha": 2})
    other = draw_stream(replace(stream.set, labels=np.zeros(24, int)), "shuffled", 0)
    first, second = (runner.run(each, contender, str(model_folder)) for each in (stream, other))
    assert first.protocol.key() != second.protocol.key()
    assert first.outcome.confidences == second.outcome.confidences


def test_views_are_encoded_once_for_all_methods_and_again_for_a_changed_file(
    stream, tmp_path, model_folder, encoded
):
    runner = Runner(tmp_path / "out")
    for method in ("tpt", "memo", "zero"):
        runner.run(stream, Contender(method, {"views": 3}), str(model_folder))
    assert sum(encoded) == 24 * 3
    noise_image(99).save(stream.set.content[0])
    runner.run(stream, Contender("zero", {"views": 3}), str(model_folder))
    assert sum(encoded) == 25 * 3


@pytest.mark.parametrize("stop", [("Encoding (embedding)", 8), ("Labelling", 16)])
@pytest.mark.parametrize(
    "contender",
    [
        Contender("scp", {"batch_size": 5, "alpha": 2, "averaging": "bma", "lr": 1e-3}),
        Contender("tent", {"batch_size": 5}),
        Contender("zero-shot"),
    ],
)
def test_an_interrupted_run_goes_on_to_the_same_result(
    stream, tmp_path, model_folder, monkeypatch, encoded, contender, stop
):
    monkeypatch.setattr("sealegs.bench.runner.SECONDS_BETWEEN_SAVES", 0)
    whole = Runner(tmp_path / "whole").run(stream, contender, str(model_folder))
    encoded.clear()

    def interrupt(stage, done, _):
        if (stage, done) == stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Runner(tmp_path / "out", progress=interrupt).run(stream, contender, str(model_folder))
    totals = {}
    runner = Runner(tmp_path / "out", progress=lambda stage, _, total: totals.update({stage: total}))
    resumed = runner.run(stream, contender, str(model_folder))
    assert resumed.outcome.confidences == pytest.approx(whole.outcome.confidences, abs=2e-6)
    assert 24 <= sum(encoded) <= 24 + 4  # those that were read ahead
    assert totals["Labelling"] <= 24 - 8 or stop[0] != "Labelling"
    assert [file.suffix for file in (tmp_path / "out" / "runs").iterdir()] == [".json"]


def test_a_result_records_its_protocol_and_is_not_run_twice(bench, tmp_path, model):
    words = ["run", write_set(tmp_path / "set"), "--method", "tent,zero", "--stream", "sorted", "--seed", 3]
    first = bench(*words, "--set", "batch_size=6", "--set", "zero.views=2")
    tent, zero = rows_in(tmp_path / "out" / "results.csv")
    expected = {"weights": model.fingerprint, "stream": "sorted", "seed": "3", "batch": "6", "device": "cpu"}
    assert expected.items() <= tent.items()
    assert (json.loads(tent["prompts"]), len(json.loads(zero["prompts"]))) == (["a photo of a {}."], 10)
    assert json.loads(zero["views"]) == ["the centre crop", "1 random crops with flips, seed 3"]
    assert tent["torch"]
    assert float(tent["method_seconds"]) > 0
    assert sys.platform != "linux" or float(tent["peak_gigabytes"]) > 0.1
    assert first.out.strip() == (tmp_path / "out" / "results.md").read_text().strip()
    second = bench(*words, "--set", "batch_size=6", "--set", "zero.views=2")
    assert (first.err.count("Running"), second.err.count("Running"), second.out) == (2, 0, first.out)


def test_an_edited_method_runs_again(bench, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = "import sealegs\nclass Mine(sealegs.Method):\n def predict(s, b): return {}.softmax(1)\n"
    errors = set()
    for logits in ("s.zero_shot_logits(b)", "(-s.zero_shot_logits(b))"):
        (tmp_path / "mine.py").write_text(source.format(logits))
        bench("run", tmp_path / "set" if errors else write_set(tmp_path / "set"), "--method", "mine:Mine")
        errors.add(rows_in(tmp_path / "out" / "results.csv")[0]["calibration_error"])
        del sys.modules["mine"]
    assert len(errors) == 2


def test_a_continual_stream_is_not_reset_between_corruptions(bench, tmp_path):
    start = ["run", write_set(tmp_path / "set"), "--method", "tda", "--stream", "continual", "--corrupt"]
    last_parts = []
    for first in ("brightness:5", "contrast:5"):
        assert "tda, on 2. pixelate:1" in bench(*start, f"{first},pixelate:1").out
        rows = rows_in(tmp_path / "out" / "results.csv")
        assert [row["images"] for row in rows] == ["48", "24", "24"]
        last_parts.append(rows[-1])
    assert last_parts[0]["zero_shot"] == last_parts[1]["zero_shot"]
    assert last_parts[0]["calibration_error"] != last_parts[1]["calibration_error"]


def test_sets_with_one_folder_name_stay_apart(bench, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_set(tmp_path / "a/test", 8), write_set(tmp_path / "b/test", 4)
    out = bench("run", "a/test", "b/test", "--method", "zero-shot").out
    assert "| a/test | zero-shot | 8 |" in out
    assert "| b/test | zero-shot | 4 |" in out
    assert "Means over the sets" in out


def test_an_unreadable_image_is_left_out_with_a_warning(bench, tmp_path):
    (write_set(tmp_path / "set") / "forest" / "bad.jpg").write_text("junk")
    assert "left out 1 of its images" in bench("run", tmp_path / "set", "--method", "cotta").err
    assert rows_in(tmp_path / "out" / "results.csv")[0]["images"] == "24"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--stream", "random"], "choose from shuffled"),
        (["--call", "fit"], "choose from step"),
        (["--set", "nothing=1"], "has the option 'nothing'"),
        (["--set", "seed=1"], "has the option 'seed'"),
        (["--method", "scp", "--set", "scp.lr=fast"], "the option lr cannot be"),
        (["--corrupt", "fog"], "NAME:SEVERITY"),
        (["imagenet-a"], "expected imagenet-adversarial/imagenet-a/<WordNet id"),
    ],
)
def test_bad_input_is_refused_before_any_run(bench, tmp_path, words, message):
    assert message in bench("run", write_set(tmp_path / "set"), *words, status=1).err
    assert not (tmp_path / "out").exists()


def test_table1_takes_the_real_sets_or_else_names_its_stand_ins(bench, tmp_path):
    write_coop_set(tmp_path / "eurosat", "2750", "EuroSAT")
    words = ["table1", "--data", tmp_path, "--pixel-limit", 4, "--view-limit", 2]
    out = bench(*words).out
    assert "Set: eurosat" in out
    assert "A stand-in for imagenet, imagenet-a, imagenet-r." in out
    assert "Published, not measured" in out
    images = {row["method"]: row["images"] for row in rows_in(tmp_path / "out" / "table1.csv")}
    assert images.items() >= dict.fromkeys(["tent", "pseudo-label", "sar", "scp"], "8").items()
    assert images.items() >= {"cotta": "4", "rmt": "4", "memo": "2", "tpt": "2"}.items()
    write_set(tmp_path / "imagenet-a", 4, ["n01498041", "n01530575"])
    out = bench(*words).out
    assert "Set: imagenet-a" in out
    assert "Not found: imagenet, imagenet-r." in out
    assert "eurosat" not in out


@pytest.mark.parametrize("name", ABLATIONS)
def test_each_figure_is_drawn_over_its_grid_and_names_its_stand_ins(bench, tmp_path, name):
    write_set(tmp_path / "dtd-small", 6)
    write_set(tmp_path / "cifar100", 5)
    write_coop_set(tmp_path / "eurosat", "2750", "EuroSAT")
    out = bench("figure", name, "--data", tmp_path).out
    assert "Cross-dataset: 1 of its 10 sets found; eurosat (8), dtd-small (6) standing in for dtd." in out
    assert ("cifar100 with gaussian_noise:1 (5) standing in" in out) == (name != "3")
    assert ("ImageNet variants: left out" in out) == (name != "3")
    runs = [row for row in rows_in(tmp_path / "out" / f"figure{name}.csv") if row["method"] == "scp"]
    ablation = ABLATIONS[name]
    assert {json.loads(row["options"])[ablation.option] for row in runs} == set(ablation.values)
    first = {row["set"]: float(row["accuracy"]) for row in runs if row["name"] == runs[0]["name"]}
    other_sets = (first["eurosat"] + first["dtd-small"]) / 2
    mean = other_sets if name == "3" else (other_sets + first["cifar100"]) / 2
    assert f"| {mean:.2f} |" in next(line for line in out.splitlines() if f"| {ablation.values[0]} |" in line)
    assert Image.open(tmp_path / "out" / f"figure{name}.png").width > 600


@pytest.mark.parametrize("words", [["table1"], ["figure", "2"]])
def test_with_no_data_the_papers_commands_show_a_layout(bench, tmp_path, words):
    assert "expected imagenet/images/val/" in bench(*words, "--data", tmp_path, status=1).err


def test_without_the_extra_a_command_says_what_to_install(bench, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    monkeypatch.setitem(sys.modules, "imagecorruptions", None)
    for words in (["figure", "3"], ["run", write_set(tmp_path / "set"), "--corrupt", "fog:1"]):
        assert "needs the bench extra" in bench(*words, status=1).err


def test_the_search_gives_each_rate_the_same_images(bench, tmp_path):
    assert "| 1e-5 | 3e-5 |" in bench("rates", write_set(tmp_path / "set"), "--method", "tent").out
    rows = rows_in(tmp_path / "out" / "rates.csv")
    assert len({json.loads(row["options"])["lr"] for row in rows}) == 7
    assert len({row["data_digest"] for row in rows}) == 1
