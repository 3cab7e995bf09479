import io
import shutil

import numpy as np
import pytest
import torch
from helpers import CLASSES, DIMENSIONS, context_of, embeddings, noise_image, vectors
from hypothesis import given, settings
from hypothesis import strategies as st
from prompt_speed import encode_padded
from torch.nn.functional import normalize

from sealegs import Classifier, ClassSpec, Embeddings, Folder, SealegsError
from sealegs.batch import Feature
from sealegs.inputs.spool import learning_order
from sealegs.methods.keel import Keel
from sealegs.methods.scp import SCP


@pytest.fixture
def scp(model):
    return lambda **options: Classifier(CLASSES, "scp", model, **{"batch_size": 5, "alpha": 2, **options})


def test_keel_is_the_default(model):
    assert isinstance(Classifier(CLASSES, model=model).method, Keel)


def test_every_form_of_an_image_gives_the_same_row(scp, tmp_path):
    image, file = noise_image(0), io.BytesIO()
    image.save(file, "PNG")
    path = tmp_path / "image.png"
    path.write_bytes(file.getvalue())
    result = scp().predict(iter([image, np.asarray(image), file.getvalue(), path, str(path)]))
    np.testing.assert_allclose(result.probabilities, result.probabilities[[0] * 5], atol=1e-5)
    assert result.paths == [None, None, None, path.as_posix(), path.as_posix()]


def test_a_camera_may_reuse_its_buffer(scp):
    frames = [np.asarray(noise_image(seed)) for seed in range(4)]

    def camera(buffer=frames[0].copy()):  # noqa: B008
        for frame in frames:
            buffer[:] = frame
            yield buffer

    np.testing.assert_array_equal(
        scp().predict(camera()).probabilities, scp().predict(np.stack(frames)).probabilities
    )


@pytest.mark.parametrize("verb", ["fit_predict", "step"])
def test_each_image_is_encoded_once(scp, model, photos, verb):
    encoded = []
    with model.network.visual.register_forward_hook(lambda _, __, output: encoded.extend(output)):
        getattr(scp(), verb)(Folder(photos))
    assert len(encoded) == 12


def test_frames_queue_until_a_batch_has_gathered(scp):
    classifier, frames = scp(), vectors(5)
    start = context_of(classifier)
    assert len(classifier.step(Embeddings(frames[:4]))) == 4
    assert torch.equal(context_of(classifier), start)
    classifier.step(Embeddings(frames[4:]))
    assert not torch.equal(context_of(classifier), start)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 23), max_size=5))
def test_what_is_learned_does_not_depend_on_how_a_stream_is_cut(model, cuts):
    whole, pieces = (Classifier(CLASSES, "scp", model, batch_size=5, templates=2) for _ in range(2))
    whole.step(embeddings(23), flush=True)
    for piece in np.split(vectors(23), sorted(cuts)):
        assert len(pieces.step(Embeddings(piece))) == len(piece)
    pieces.step([], flush=True)
    assert torch.equal(context_of(pieces), context_of(whole))


def test_overlapping_steps_do_not_jam_the_queue(scp):
    classifier = scp()
    pieces = classifier.iter_step(embeddings(12))
    next(pieces)
    classifier.step(embeddings(3))
    list(pieces)
    before = context_of(classifier)
    assert len(classifier.step(embeddings(5))) == 5
    assert not torch.equal(context_of(classifier), before)


def test_fit_warns_of_unreadable_images(scp):
    with pytest.warns(UserWarning, match="1 of 2 images could not be read; first: missing.png: No such file"):
        scp().fit(["missing.png", noise_image(0)])


def test_fit_keeps_no_graph(scp):
    fitted = scp().fit(embeddings(5))
    with torch.no_grad():
        assert not fitted.method.prompt.class_embeddings().requires_grad


def test_inputs_that_share_a_path_are_shuffled_too():
    order = learning_order(lambda: ["video.mp4"] * 20, seed=0).tolist()
    assert order != sorted(order) == list(range(20))


def test_a_long_step_labels_each_batch_just_after_its_update(scp):
    by_batch = scp()
    expected = [by_batch.step(Embeddings(batch)).probabilities for batch in np.split(vectors(15), 3)]
    np.testing.assert_array_equal(scp().step(embeddings(15)).probabilities, np.concatenate(expected))


def test_flush_learns_from_a_short_batch_before_labelling_it(scp):
    flushed = scp().step(embeddings(3), flush=True)
    np.testing.assert_array_equal(flushed.probabilities, scp(batch_size=3).step(embeddings(3)).probabilities)


def test_fit_first_learns_from_the_frames_that_wait(scp):
    waiting, flushed = scp(), scp()
    waiting.step(embeddings(3))
    flushed.step(embeddings(3), flush=True)
    assert torch.equal(context_of(waiting.fit(embeddings(9, 1))), context_of(flushed.fit(embeddings(9, 1))))


def test_fit_depends_on_neither_the_listing_nor_the_folders_place(scp, photos, tmp_path):
    expected = context_of(scp().fit(Folder(photos)))
    moved = sorted(shutil.copytree(photos, tmp_path / "moved").rglob("*.png"), reverse=True)
    torch.testing.assert_close(context_of(scp().fit(moved)), expected, atol=1e-6, rtol=0)
    assert (context_of(scp(seed=1).fit(moved)) - expected).abs().max() > 1e-4


def test_inputs_with_no_name_are_shuffled_by_the_seed(scp):
    in_order = scp()
    in_order.step(embeddings(20))
    first, again, other = (context_of(scp(seed=seed).fit(embeddings(20))) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert not torch.equal(first, context_of(in_order))


def test_a_large_set_comes_back_in_pieces_and_in_order(scp):
    array = vectors(2500)
    array[[5, 1024, 2499]] = np.nan
    classifier = scp(batch_size=1000)
    pieces = list(classifier.iter_fit_predict(Embeddings(array)))
    assert max(map(len, pieces)) < 2500
    expected = classifier.predict(Embeddings(array)).probabilities
    np.testing.assert_allclose(np.concatenate([piece.probabilities for piece in pieces]), expected, atol=1e-6)


def test_progress_counts_each_stage_to_its_end(scp, photos):
    last = {}
    scp().fit_predict(Folder(photos), progress=lambda stage, *counts: last.update({stage: counts}))
    assert last == {"Encoding": (12, 12), "Learning": (12, 12), "Labelling": (12, 12)}


def test_embeddings_need_not_be_unit_float32(scp):
    expected = scp().predict(embeddings(6)).probabilities
    for array in (
        7 * vectors(6).astype(float),
        torch.tensor(vectors(6), requires_grad=True),
        vectors(6).tolist(),
    ):
        np.testing.assert_allclose(scp().predict(Embeddings(array)).probabilities, expected, atol=1e-5)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_an_embedding_with_no_direction_costs_its_row(scp, value):
    array = vectors(6)
    array[2] = value
    result = scp().fit_predict(Embeddings(array))
    assert [row for row, error in enumerate(result.errors) if error] == [2]
    assert np.isfinite(result.probabilities).all()


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (lambda: "photos", r"Folder\(path\)"),
        (lambda: b"bytes", r"pass \[image\]"),
        (lambda: noise_image(0), r"pass \[image\]"),
        (lambda: np.asarray(noise_image(0)), r"pass \[image\]"),
        (lambda: vectors(3), r"Embeddings\(array\)"),
        (lambda: Embeddings(vectors(1)[0]), "N x d"),
        (lambda: Embeddings([[1.0], [1.0, 2.0]]), "N x d"),
        (lambda: Embeddings(np.ones((2, DIMENSIONS + 1))), "another model: they have 17 dimensions"),
    ],
)
def test_wrong_inputs_say_what_to_pass(scp, images, message):
    with pytest.raises(SealegsError, match=message):
        scp().fit_predict(images())


def test_a_class_is_the_mean_of_its_wordings(model):
    classes = [ClassSpec("water", ["river", "a lake"]), "sea_or_lake"]
    result = Classifier(classes, "zero-shot", model, templates=["{}"]).predict(embeddings(9))
    texts = encode_padded(model, ["river", "a lake", "sea or lake"])
    expected = (
        30 * torch.tensor(vectors(9)) @ normalize(torch.stack([texts[:2].mean(0), texts[2]])).T
    ).softmax(1)
    np.testing.assert_allclose(result.probabilities, expected, atol=1e-5)
    assert set(result.labels) == {"water", "sea_or_lake"}


def test_a_background_class_withholds_the_label(model):
    result = Classifier([*CLASSES, ClassSpec("other", background=True)], model=model).predict(embeddings(99))
    nearest_is_background = result.probabilities.argmax(axis=1) == len(CLASSES)
    assert 0 < nearest_is_background.sum() < 99
    assert (result.indices == -1).tolist() == nearest_is_background.tolist()
    assert [label is None for label in result.labels] == nearest_is_background.tolist()
    assert not any(result.errors)


def test_classes_with_the_same_tokens_stay_apart_and_the_first_wins(model):
    with pytest.warns(UserWarning, match="cannot tell 'FOREST', 'river' from an earlier class") as caught:
        classifier = Classifier(["forest", "river", "FOREST", "river"], model=model)
    result = classifier.fit_predict(embeddings(150))
    assert len(caught) == 1
    assert result.probabilities.shape == (150, 4)
    assert set(result.indices) == {0, 1}


class NeedsPixels(SCP):
    def features(self):
        colour = Feature(lambda image: torch.tensor(image.getpixel((0, 0)), dtype=torch.uint8), lambda x: x)
        return {**super().features(), "colour": colour}

    def learn(self, batch):
        self.colours = sorted(map(tuple, batch.tensors["colour"].tolist()))


def test_a_further_feature_is_carried_through_the_queue_the_state_and_the_spool(
    scp, model, monkeypatch, tmp_path
):
    monkeypatch.setattr("sealegs.methods.scp.METHOD", NeedsPixels)
    images = [noise_image(seed) for seed in range(5)]
    colours = sorted(image.getpixel((0, 0)) for image in images)
    assert scp().fit(images).method.colours == colours

    stopped = scp()
    stopped.step(images[:2])
    stopped.save(tmp_path / "state")
    resumed = Classifier.load(tmp_path / "state", model)
    resumed.step(images[2:])
    assert resumed.method.colours == colours

    with pytest.raises(SealegsError, match=r"needs the images themselves \(for colour\)"):
        resumed.predict(embeddings(1))
