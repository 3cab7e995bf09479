"""The service's routes, limits and guards, with no socket."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
import torch
from fastapi.testclient import TestClient
from helpers import CLASSES, NAMES, noise_image, saved
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from sealegs import Classifier, SealegsError
from sealegs.inputs.source import Item
from sealegs.methods.keel import Keel
from sealegs.outputs.table import records
from sealegs.server.app import create_app
from sealegs.server.limits import Limits
from sealegs.server.service import Service
from sealegs.server.state_folder import NAME_PATTERN, StateFolder
from sealegs.state import read_state

pytestmark = pytest.mark.usefixtures("two_threads")

FRAMES = [saved(noise_image(seed)) for seed in range(24)]
SCP = {"method": "scp", "batch_size": 5, "alpha": 2}


@pytest.fixture
def serving(model, tmp_path):
    @contextmanager
    def start(limits=None, token=None, **settings):
        template = Classifier(**{"classes": CLASSES, "model": model, **(settings or SCP)})
        with (
            closing(StateFolder(tmp_path / "state")) as folder,
            Service(template, folder, limits or Limits(), 3600, print) as service,
            TestClient(create_app(service, token), "http://127.0.0.1:8000") as client,
        ):
            yield client

    return start


def post(client, name, frames, **keywords):
    return client.post(f"/streams/{name}/images", files=[("files", ("x.png", f)) for f in frames], **keywords)


def same_rows(reply, result):
    expected = [{**row, "path": "x.png"} for row in records(result)]
    assert reply.json() == [pytest.approx(row, abs=2e-4) for row in expected]


def gauges(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.mark.parametrize(
    "settings", [SCP, {"method": "keel", "batch_size": 5}, {"method": "zero", "views": 4}]
)
def test_each_stream_steps_on_its_own_as_a_classifier_does(serving, model, settings):
    twins = {name: Classifier(CLASSES, model=model, **settings) for name in "ab"}
    with serving(**settings) as client:
        for turn, name in enumerate("abaabaab"):
            frames = [*FRAMES[3 * turn : 3 * turn + 3], b"junk"]
            same_rows(post(client, name, frames), twins[name].step(frames))
        listed = client.get("/streams").json()
    assert [(s["name"], s["images"], s["failed"]) for s in listed] == [("a", 15, 5), ("b", 9, 3)]


def test_freeze_reset_and_delete(serving, model, tmp_path):
    twin = Classifier(CLASSES, model=model, **SCP)
    with serving() as client:
        same_rows(first := post(client, "a", FRAMES[:8]), twin.step(FRAMES[:8]))
        twin.step([], flush=True)
        assert client.post("/streams/a/freeze").json()["frozen"]
        same_rows(post(client, "a", FRAMES[10:]), twin.predict(FRAMES[10:]))
        client.post("/streams/a/unfreeze")
        same_rows(post(client, "a", FRAMES[10:]), twin.step(FRAMES[10:]))
        assert client.post("/streams/a/reset").json()["images"] == 0
        assert post(client, "a", FRAMES[:8]).json() == first.json()
        assert client.delete("/streams/a").status_code == 204
        assert [client.get("/streams/a").status_code, client.post("/streams/a/reset").status_code] == [
            404
        ] * 2
        assert not list(tmp_path.rglob("*.safetensors"))
        assert post(client, "a", FRAMES[:8]).json() == first.json()


def teach(client, name, frames, labels):
    files = [("files", ("x.png", frame)) for frame in frames]
    return client.post(f"/streams/{name}/answers", files=files, data={"labels": labels})


def test_answers_are_saved_before_the_reply_and_work_on_a_frozen_stream(serving, model, tmp_path):
    twin = Classifier(CLASSES, model=model, batch_size=5).teach(FRAMES[:2], ["river", None])
    with serving(method="keel", batch_size=5) as client:
        assert teach(client, "a", FRAMES[:2], ["River", "none"]).json()["answers"] == 2
        assert read_state(tmp_path / "state" / "stream-a.safetensors")[0].answers == ("river", None)
        same_rows(post(client, "a", FRAMES[:10]), twin.step(FRAMES[:10]))
        client.post("/streams/a/freeze")
        teach(client, "a", FRAMES[1:3], ["forest", "highway"])
        for frames, labels, cause in [
            (FRAMES[5:6], ["rivr"], "the nearest is 'river'"),
            (FRAMES[5:7], ["river"], "1 label for 2 files"),
            ([FRAMES[5], b"junk"], ["river"] * 2, "cannot be read"),
        ]:
            assert (refused := teach(client, "a", frames, labels)).status_code == 422
            assert cause in refused.json()["detail"]
    with serving(method="keel", batch_size=5) as client:
        same_rows(post(client, "a", FRAMES), twin.teach(FRAMES[1:3], ["forest", "highway"]).predict(FRAMES))
        assert gauges(client)["sealegs_stream_answers", "a"] == 3
        assert client.post("/streams/a/reset").json()["answers"] == 0


def test_a_method_that_cannot_be_taught_says_so_and_makes_no_stream(serving):
    with serving() as client:
        assert "scp cannot be taught" in teach(client, "a", FRAMES[:1], ["river"]).json()["detail"]
        assert client.get("/streams").json() == []


def test_new_and_reset_streams_start_from_what_the_template_knows(model, tmp_path):
    template = Classifier(CLASSES, model=model).fit(FRAMES[:12]).teach(FRAMES[:1], ["highway"])
    with (
        Service(template, StateFolder(tmp_path), Limits(), 99, print) as service,
        TestClient(create_app(service, None), "http://127.0.0.1") as client,
    ):
        for _ in range(2):
            same_rows(post(client, "a", FRAMES), template.copy().step(FRAMES))
            teach(client, "a", FRAMES[1:2], ["river"])
            assert client.post("/streams/a/reset").json()["answers"] == 1


def test_frames_are_learned_in_their_order_of_arrival_though_later_ones_are_encoded_first(model, tmp_path):
    later_encoded = threading.Event()

    class SlowStart(Service):
        def _encode(self, items):
            assert items[0].path == "later" or later_encoded.wait(30)
            encoded = super()._encode(items)
            later_encoded.set()
            return encoded

    twin, parts = Classifier(CLASSES, model=model, **SCP), {"first": FRAMES[:5], "later": FRAMES[5:10]}
    with SlowStart(
        Classifier(CLASSES, model=model, **SCP), StateFolder(tmp_path), Limits(), 99, print
    ) as service:
        jobs = [
            service.label("a", [Item.of_bytes(name, f) for f in frames]) for name, frames in parts.items()
        ]
        for job, frames in zip(jobs, parts.values(), strict=True):
            assert job.result().probabilities == pytest.approx(twin.step(frames).probabilities, abs=1e-4)


def test_a_backlog_delays_no_snapshot_and_is_refused_unlearned_at_a_shutdown(model, tmp_path):
    release = threading.Event()

    class Stuck(Service):
        def _encode(self, items):
            assert items[0].path == "quick" or release.wait(30)
            return super()._encode(items)

    with Stuck(
        Classifier(CLASSES, model=model), folder := StateFolder(tmp_path), Limits(), 0.01, print
    ) as service:
        jobs = [
            service.label(name, [Item.of_bytes(kind, FRAMES[0])])
            for kind in ("quick", "stuck")
            for name in "ab"
        ]
        for _ in range(3000):
            if all_saved := all(folder.file_for(name).exists() for name in "ab"):
                break
            time.sleep(0.01)
        service.refuse_the_rest()
        release.set()
    assert all_saved
    assert [getattr(job.exception(), "status", 200) for job in jobs] == [200, 200, 503, 503]
    assert read_state(folder.file_for("a"))[0].notes["images"] == 1


def test_a_restart_picks_up_every_stream_whole(serving):
    with serving() as client:
        for name in ("Cam", "cam", "cam.2"):
            post(client, name, FRAMES[: len(name) + name.islower() * 4])
        client.post("/streams/cam/freeze")
        before = client.get("/streams").json()
    with serving() as client:
        assert client.get("/streams").json() == before


def test_a_restart_with_no_model_named_takes_that_of_the_saved_streams(serving, model):
    with serving(method="keel") as client:
        post(client, "cam", FRAMES[:3])
        before = client.get("/streams").json()
    with serving(method="keel", model=None, device="cpu") as client:
        assert client.get("/streams").json() == before
        assert client.get("/ready").json()["model"] == model.name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"classes": CLASSES[::-1]}, "other classes"),
        ({"alpha": 1}, "other options"),
        ({"seed": 1}, "another seed"),
        ({"method": "tent", "alpha": None}, "the method scp"),
        ({"model": "other"}, "made by the model"),
        ({}, "damaged"),
    ],
)
def test_state_that_does_not_fit_is_refused_and_left(serving, other_model_folder, tmp_path, change, message):
    with serving() as client:
        post(client, "a", FRAMES[:6])
    [file] = tmp_path.rglob("*.safetensors")
    file.write_bytes(content := file.read_bytes()[: None if change else -9])
    settings = {
        k: other_model_folder if v == "other" else v for k, v in (SCP | change).items() if v is not None
    }
    with pytest.raises(SealegsError, match=message), serving(**settings):
        pass
    assert file.read_bytes() == content


def test_two_services_cannot_share_a_folder(serving):
    with serving(), pytest.raises(SealegsError, match="another service"), serving():
        pass


def test_a_snapshot_that_fails_is_reported_and_the_last_one_stays(serving, capsys, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with serving() as client:
        post(client, "a", FRAMES[:6])
    monkeypatch.setattr("os.fsync", full_disk)
    client = (running := ExitStack()).enter_context(serving())
    post(client, "a", FRAMES[6:])
    assert client.post("/streams/a/freeze").status_code == 507
    assert gauges(client)["sealegs_failed_saves_total",] == 1
    with pytest.raises(SealegsError, match="last snapshot: a"):
        running.close()
    assert "cannot save the stream a: No space" in capsys.readouterr().out
    with serving() as client:
        assert client.get("/streams/a").json()["images"] == 6


@pytest.mark.parametrize("name", ["%2E%2E", "..%2Fx", "a%2Fb", "a%5Cb", ".a", "a%00", "a%0A", "é", "a" * 65])
def test_a_name_cannot_leave_the_folder(serving, tmp_path, name):
    with serving() as client:
        assert post(client, name, FRAMES[:1]).status_code in (404, 422)
        assert client.get("/streams").json() == []
    assert {path.name for path in tmp_path.rglob("*")} <= {"state", ".lock"}


@given(st.lists(st.from_regex(NAME_PATTERN, fullmatch=True), min_size=1, unique=True))
def test_names_get_their_own_files_even_where_case_is_ignored(tmp_path_factory, names):
    with closing(StateFolder(tmp_path_factory.getbasetemp() / "names")) as folder:
        files = {name: folder.file_for(name) for name in (*names, names[0].swapcase())}
    assert {file.parent for file in files.values()} == {folder.path}
    assert len({file.name.lower() for file in files.values()}) == len(files)


def test_a_path_or_a_url_is_never_opened(serving, photos):
    with serving() as client:
        named = str(photos / "00.png")
        assert client.post("/streams/a/images", files={"files": (None, named)}).status_code == 422
        assert client.post("/streams/a/images", json={"files": [named]}).status_code == 422
        [row] = client.post("/streams/a/images", files={"files": (named, named.encode())}).json()
    assert (row["label"], row["error"][:12]) == (None, "not an image")


def test_past_a_limit_the_whole_request_is_refused(serving):
    with serving(Limits(body_megabytes=0.1, megapixels=0.01, images=3, streams=1)) as client:
        form = {"content-type": "multipart/form-data; boundary=b"}
        start = b'--b\r\nContent-Disposition: form-data; name="files"; filename="x"\r\n\r\n'
        replies = [
            post(client, "a", [bytes(200_000)]),
            client.post("/streams/a/images", content=iter([start, bytes(200_000)]), headers=form),
            post(client, "a", [FRAMES[0], saved(Image.new("L", (101, 100)))]),
            post(client, "a", FRAMES[:4]),
            client.post("/streams/a/images", content=b"junk", headers=form),
            client.post("/streams/a/images", content=start + b"1\r\n" + start + b"2", headers=form),
            client.post("/streams/a/images", files=[("files", FRAMES[0]), ("file", FRAMES[1])]),
        ]
        assert [reply.status_code for reply in replies] == [413, 413, 413, 413, 422, 422, 422]
        assert client.get("/streams").json() == []
        assert [post(client, name, FRAMES[:3]).status_code for name in "aba"] == [200, 429, 200]


def test_a_full_queue_answers_429_and_can_still_be_watched(serving, monkeypatch):
    entered, release, encode = threading.Event(), threading.Event(), Service._encode
    monkeypatch.setattr(Service, "_encode", lambda *a: entered.set() or (release.wait(30) and encode(*a)))
    with serving(Limits(queue=1)) as client, ThreadPoolExecutor(1) as other:
        waiting = other.submit(post, client, "a", FRAMES[:1])
        assert entered.wait(30)
        refused, length = post(client, "b", FRAMES[:1]), gauges(client)["sealegs_queue_length",]
        release.set()
        assert (refused.status_code, refused.headers["retry-after"], length) == (429, "1", 1)
        assert [waiting.result().status_code, post(client, "b", FRAMES[:1]).status_code] == [200, 200]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://example.test"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:9999"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "example.test:8000", "origin": "http://example.test:8000"}, 403),
        ({"host": "127.0.0.1.example.test"}, 403),
        ({"origin": "http://127.0.0.1:8000", "sec-fetch-site": "same-origin"}, 200),
        ({"host": "localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
    ],
)
def test_a_page_on_another_site_cannot_drive_it(serving, headers, status):
    with serving() as client:
        assert post(client, "a", FRAMES[:1], headers=headers).status_code == status
        assert len(client.get("/streams").json()) == (status == 200)


def test_with_a_token_only_readiness_and_the_api_page_are_open(serving):
    with serving(token="s3cret") as client:
        paths = ("/ready", "/docs", "/openapi.json", "/streams", "/metrics")
        assert [client.get(path).status_code for path in paths] == [200, 200, 200, 401, 401]
        for given_token, status in [(b"Bearer s3cre", 401), (b"Bearer \xe9", 401), (b"Bearer s3cret", 200)]:
            headers = {"authorization": given_token, "host": "cameras.test"}
            assert post(client, "a", FRAMES[:1], headers=headers).status_code == status


def test_metrics_show_each_streams_drift_until_it_is_deleted(serving):
    with serving(**SCP, lr=1e-2) as client:
        rows = post(client, "a", FRAMES).json()
        found = gauges(client)
        client.delete("/streams/a")
        assert not any("a" in key for key in gauges(client))
    differing = sum(row["label"] != row["zero_shot_label"] for row in rows)
    assert differing
    assert found["sealegs_stream_disagreement", "a"] == pytest.approx(differing / 24)
    mean = sum(row["confidence"] for row in rows) / 24
    assert found["sealegs_stream_mean_confidence", "a"] == pytest.approx(mean, abs=1e-4)
    assert found["sealegs_stream_images_total", "a"] == 24
    assert found["sealegs_request_seconds_count",] == found["sealegs_requests_total", "200"] == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--host", "0.0.0.0", "--token", ""], "needs a token"),
        (["--max-queue", 0], "above 0"),
        (["--save-every", "nan"], "--save-every"),
        (["--method", "scp", "--set", "averaging=bma"], "total_steps"),
    ],
)
def test_what_cannot_be_served_is_refused_at_the_start(sealegs, flags, message):
    assert message in sealegs("serve", "--classes", NAMES, "--port", 0, *flags, status=1).err
    assert not list(Path().rglob("*.safetensors"))


@pytest.mark.parametrize("change", ["freeze", "reset"])
def test_a_change_that_cannot_be_saved_is_refused_and_not_made(serving, model, monkeypatch, change):
    def no_room(_):
        raise OSError(28, "No space left on device")

    twin = Classifier(CLASSES, model=model, **SCP)
    with serving() as client:
        same_rows(post(client, "a", FRAMES[:8]), twin.step(FRAMES[:8]))
        before = client.get("/streams/a").json()
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", no_room)
            reply = client.post(f"/streams/a/{change}")
        assert reply.status_code == 507
        assert "No space left" in reply.json()["detail"]
        assert client.get("/streams/a").json() == before
        same_rows(post(client, "a", FRAMES[8:]), twin.step(FRAMES[8:]))


def test_a_stream_counts_its_strangers_and_keeps_its_warning(serving, monkeypatch):
    judge = Keel.judge
    monkeypatch.setattr(Keel, "judge", lambda *given: (judge(*given)[0], torch.arange(len(given[1])) == 1))
    monkeypatch.setattr(Keel, "warning", lambda _: "look out")
    with serving(method="keel") as client:
        rows = post(client, "a", [b"junk", *FRAMES[:3]]).json()
        assert [row["status"] for row in rows] == ["failed", "labelled", "none", "labelled"]
    with serving(method="keel") as client:
        assert client.get("/streams/a").json().items() >= {"set_aside": 1, "warning": "look out"}.items()
        assert gauges(client)["sealegs_stream_weak_match", "a"] == 1
