"""The base install, which has neither FastAPI nor Ray."""

import re
import subprocess
import sys
from importlib.metadata import requires

import pytest
from helpers import NAMES
from packaging.requirements import Requirement

OPTIONAL = ("fastapi", "prometheus_client", "python_multipart", "ray", "matplotlib")
_HIDING = f"import sys; sys.modules.update(dict.fromkeys({OPTIONAL})); import sealegs.cli"
BASE_INSTALL = [sys.executable, "-c", f"{_HIDING}; sys.exit(sealegs.cli.main())"]


def test_no_base_requirement_brings_an_optional_package():
    found, waiting = set(), ["sealegs"]
    while waiting:
        for text in requires(waiting.pop()) or ():
            requirement = Requirement(text)
            name = re.sub("[-.]", "_", requirement.name.lower())
            if name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
                found.add(name)
                waiting.append(name)
    assert "torch" in found
    assert not found & {*OPTIONAL}


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        (["serve", "--classes", NAMES], "serve"),
        (["classify", "photos", "--classes", NAMES, "--ray"], "ray"),
        (["embed", "photos", "-o", "e.parquet", "--ray"], "ray"),
        (["classify", "photos", "--classes", NAMES, "-o", "labels.csv"], None),
    ],
)
def test_without_its_extra_a_command_says_what_to_install(model, photos, command, extra):
    done = subprocess.run(
        [*BASE_INSTALL, *command, "--model", model.name],
        capture_output=True,
        text=True,
        cwd=photos.parent,
    )
    assert done.returncode == bool(extra), done.stderr
    assert not extra or (f'pip install ".[{extra}]"' in done.stderr and done.stderr.count("\n") == 1)
