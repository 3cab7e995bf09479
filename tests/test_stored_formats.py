"""Files as users have stored them. They must open in every release, so never write `stored/` anew.

They were made with ViT-B/16 from the demo's first seven Fashion-MNIST images and an empty file.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from sealegs import Classifier, EmbeddingFile, SealegsError, read_answers
from sealegs.bench import revisions
from sealegs.bench.records import Outcome, Record, read_json
from sealegs.demo import load_sample
from sealegs.methods import find_method
from sealegs.state import read_state

STORED = Path(__file__).parent / "stored"
NEXT_IMAGE = json.loads((STORED / "methods-v1" / "next-image.json").read_text())


def test_version_1_state_goes_on_with_version_1_embeddings(vit):
    classifier = Classifier.load(STORED / "scp-v1.safetensors", vit)
    result = classifier.step(EmbeddingFile(STORED / "embeddings-v1.parquet"))
    assert (classifier.seed, classifier.options.batch_size) == (5, 3)
    assert result.paths == [*(f"{number}.png" for number in range(7)), "empty.png"]
    assert result.labels == ["trouser", "top", "top", None, "top", "top", None, None]
    assert result.errors == [*[None] * 7, "the file is empty"]
    expected = [0.3982, 0.9841, 0.967, 0.374, 0.969, 0.4831, 0.9382, 0.0]
    assert result.confidences.tolist() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("form", [form for form in NEXT_IMAGE if form != "keel"])
def test_each_methods_version_1_state_goes_on_from_the_fifth_image(vit, form):
    classifier = Classifier.load(STORED / "methods-v1" / f"{form}.safetensors", vit)
    result = classifier.step([load_sample().images[4]])
    assert result.probabilities[0].tolist() == pytest.approx(NEXT_IMAGE[form], abs=2e-3)


def test_keels_version_1_state_keeps_its_whole_memory_and_its_queue(vit, tmp_path):
    """The rule has changed since, so the next image keeps its label and not its probabilities."""
    classifier = Classifier.load(path := STORED / "methods-v1" / "keel.safetensors", vit)
    classifier.save(tmp_path / "again")
    old, new = (read_state(each)[1] for each in (path, tmp_path / "again"))
    assert all(torch.equal(new[name], tensor) for name, tensor in old.items())
    assert torch.equal(new["method.latest.embedding"], old["method.embedding"])
    assert classifier.step([load_sample().images[4]]).likeliest[0] == np.argmax(NEXT_IMAGE["keel"])


def test_a_version_2_state_keeps_its_answers_and_version_1_answers_are_read(vit):
    """The first three images were taught as trouser, none and top, after learning from all seven."""
    classifier, images = (
        Classifier.load(STORED / "keel-v2.safetensors", vit),
        EmbeddingFile(STORED / "embeddings-v1.parquet"),
    )
    result = classifier.predict(images)
    assert (result.labels[:3], result.statuses.count("taught")) == (["trouser", None, "top"], 3)
    assert read_answers(STORED / "answers-v1.csv", images, classifier.classes)[1] == result.labels[:3]


def test_version_1_embeddings_of_a_clip_keep_their_times():
    """They are of a made-up clip of 40 frames."""
    items = EmbeddingFile(STORED / "frames-v1.parquet").items()
    assert [(item.id, *item.frame[:2]) for item in items] == [
        ("gate.mp4#t=0.000", 0, 1),
        ("gate.mp4#t=1.000", 1, 1.6),
    ]


def test_a_version_1_run_opens_finished_and_unfinished(vit):
    (path,) = (STORED / "runs-v1").glob("*.json")
    record, halfway = read_json(path, Record), read_json(path.with_suffix(".unfinished"), Outcome)
    assert record.protocol.key() == path.stem
    assert revisions.digest_of_methods() == revisions.CHECKED_SOURCE, "see the comment in bench/revisions.py"
    assert (record.scores.images, record.classes) == (6, ["top", "trouser"])
    assert halfway.confidences == record.outcome.confidences[:3]
    assert Classifier.load(path.with_suffix(".3.safetensors"), vit).options.batch_size == 3


def test_version_1_runs_count_unless_the_rule_changed_or_a_class_was_listed_twice():
    tda = find_method("tda")
    assert revisions.method_digest(tda) == "a9cfd34c2b5346b7"
    assert revisions.method_digest(tda, has_twin_classes=True) != "a9cfd34c2b5346b7"
    assert revisions.method_digest(find_method("keel")) != "317d5691e62a7647"


@pytest.mark.parametrize(
    ("content", "message"), [('{"version": 2}', "upgrade"), ('{"version": 1', "damaged")]
)
def test_a_newer_or_damaged_run_is_refused(tmp_path, content, message):
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(SealegsError, match=message):
        read_json(tmp_path / "run.json", Record)
