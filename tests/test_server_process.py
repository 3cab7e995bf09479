"""`sealegs serve` as a process on loopback: signals, and its OpenAPI spec."""

import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import httpx2
import pytest
from helpers import CLASSES, NAMES, SEALEGS
from test_server import FRAMES, post, same_rows

from sealegs import Classifier
from sealegs.state import read_state

OPTIONS = {"keel": {"batch_size": 5}, "scp": {"batch_size": 5, "alpha": 2}}


@pytest.fixture
def running(model, tmp_path):
    @contextmanager
    def start(*flags, method="keel"):
        settings = [word for pair in OPTIONS[method].items() for word in ("--set", "{}={}".format(*pair))]
        command = ["serve", "--classes", NAMES, "--model", model.name, "--device", "cpu", "--port", "0"]
        command += ["--method", method, *settings, *flags]
        with subprocess.Popen(
            [*SEALEGS, *command], stderr=subprocess.PIPE, text=True, cwd=tmp_path
        ) as process:
            try:
                url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
                with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
                    assert client.get("/ready").json()["ready"]
                    yield process, client
            finally:
                process.kill()

    return start


@pytest.mark.parametrize("method", OPTIONS)
def test_after_sigterm_each_stream_goes_on_exactly_where_it_was(running, tmp_path, method):
    with running(method=method) as (process, client):
        for name in ("stopped", "never-stopped"):
            post(client, name, FRAMES[:13])
        expected = post(client, "never-stopped", FRAMES[13:]).json()
        process.terminate()
        assert process.wait() == 0
    with running(method=method) as (process, client):
        assert post(client, "stopped", FRAMES[13:]).json() == expected
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    one, other = (file.read_bytes() for file in (tmp_path / "sealegs-state").glob("*.safetensors"))
    assert sorted(one) == sorted(other)  # safetensors writes its header's two keys in either order


def test_after_sigkill_a_stream_goes_on_from_its_last_snapshot(running, model, tmp_path):
    file = tmp_path / "sealegs-state" / "stream-a.safetensors"

    def feed(client):
        with suppress(httpx2.TransportError):
            for number in range(10**6):
                post(client, "a", [FRAMES[number % 24]])

    with running("--save-every", "0.001", method="scp") as (process, client):
        (feeder := threading.Thread(target=feed, args=[client])).start()
        # Each reading is what a kill at that moment would have left.
        while feeder.is_alive() and not (file.exists() and read_state(file)[0].notes["images"] > 30):
            time.sleep(0.001)
        process.kill()
        feeder.join()
    with running(method="scp") as (_, client):
        count = client.get("/streams/a").json()["images"]
        assert count > 30
        twin = Classifier(CLASSES, "scp", model, **OPTIONS["scp"])
        twin.step(FRAMES[number % 24] for number in range(count))
        same_rows(post(client, "a", FRAMES[:7]), twin.step(FRAMES[:7]))
    assert {path.name for path in file.parent.iterdir()} == {file.name, ".lock"}


def test_schemathesis_finds_no_5xx_and_no_reply_outside_the_spec(running, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with running() as (_, client):
        post(client, "gate", FRAMES[:7])
        command = ["run", str(client.base_url.join("/openapi.json")), "--checks", checks, "--seed", "0"]
        done = subprocess.run(
            [sys.executable, "-m", "schemathesis.cli", *command, "--max-examples", "25"],
            capture_output=True,
            text=True,
            cwd=tmp_path,
        )
        assert done.returncode == 0, done.stdout
        assert 'sealegs_requests_total{status="5' not in client.get("/metrics").text
