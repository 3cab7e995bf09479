"""`sealegs review`"""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from sealegs.cli import flags
from sealegs.cli.flags import flag
from sealegs.cli.terminal import say, show_loading, show_status
from sealegs.errors import SealegsError, count
from sealegs.server.access import listening_address

if TYPE_CHECKING:
    from sealegs import Review


def review(
    sources: flags.Sources,
    classes: flags.Classes = None,
    classes_file: flags.ClassesFile = None,
    background: flags.Background = None,
    labels: Annotated[Path, flag("FILE.csv", "Where your answers are read from and saved.")] = Path(
        "answers.csv"
    ),
    truth: Annotated[
        Path | None,
        flag("FILE.csv", "The same for the audit's true labels.", show_default="answers.audit.csv"),
    ] = None,
    min_confidence: flags.MinConfidence = 0,
    min_accuracy: Annotated[
        float | None, flag("P", "The outputs keep only labels that the audit shows to be this accurate.")
    ] = None,
    host: flags.Host = "127.0.0.1",
    port: flags.Port = 0,
    token: flags.Token = None,
    no_browser: flags.NoBrowser = False,
    method: flags.Method = None,
    settings: flags.Settings = None,
    model: flags.Model = None,
    load_state: flags.LoadState = None,
    frozen: Annotated[
        bool, flag("", "Apply the loaded state, and learn only from answers.", "--frozen")
    ] = False,
    seed: flags.Seed = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    image_column: flags.ImageColumn = None,
    fps: flags.Fps = None,
    cache: flags.Cache = None,
    no_cache: flags.NoCache = False,
) -> None:
    """Open a page on which to look at the labels, fix a few, and watch the rest come right."""
    if frozen and load_state is None:
        raise SealegsError("--frozen needs --load-state")
    listening_address(host, token)
    specs = flags.parse_classes(classes, classes_file, background, needed=load_state is None)
    options, loading = (
        flags.parse_settings(settings),
        flags.model_keywords(device, precision, cache, no_cache),
    )

    from sealegs import Review, open_source, serve_review

    with show_status("Listing the images"):
        source = open_source(*sources, image_column=image_column, fps=fps)
    with show_loading():
        classifier = flags.classifier_from(load_state, specs, method, options, model, seed, loading)
        session = Review(
            classifier,
            source,
            labels,
            checks=truth,
            frozen=frozen,
            min_confidence=min_confidence,
            min_accuracy=min_accuracy,
        )
    of_classes = _words(classes=classes, classes_file=classes_file, background=background)
    others = [
        *_words(min_confidence=min_confidence or None, min_accuracy=min_accuracy, method=method, model=model),
        *(word for setting in settings or () for word in ("--set", setting)),
        *_words(load_state=load_state, frozen=frozen, seed=seed, image_column=image_column, fps=fps),
        *_words(
            device=_unless_auto(device), precision=_unless_auto(precision), cache=cache, no_cache=no_cache
        ),
    ]

    def command() -> str:
        return _classify_command(session, sources, of_classes, others)

    with session:
        if session.classes_file:
            say(f"Going on with the classes as you changed them, which are in {session.classes_file}.")
        # The command silences other libraries' errors, but a server must log its own.
        logging.disable(logging.WARNING)
        serve_review(
            session,
            host=host,
            port=port,
            token=token,
            browser=not no_browser,
            command=command,
            log=lambda line: say(line, f"Each answer is saved in {labels} at once. Press Ctrl-C to stop."),
        )
        say(
            f"Saved {count(session.status().answers, 'answer')}. This command gives the page's table:",
            command(),
        )


def _classify_command(
    session: "Review", sources: Sequence[str], of_classes: list[str], others: list[str]
) -> str:
    from sealegs.outputs.questions import unused_name

    status = session.status()
    files = _words(
        labels=session.answers_file if status.answers else None,
        truth=session.checks_file if status.checks else None,
    )
    names = [f"./{name}" if name.startswith("-") and name != "-" else name for name in sources]
    of_classes = _words(classes_file=session.classes_file) or of_classes
    table = unused_name("labels")
    return shlex.join(["sealegs", "classify", *names, *of_classes, *files, *others, "-o", str(table)])


def _words(**values: object) -> list[str]:
    given = {
        f"--{name.replace('_', '-')}": v for name, v in values.items() if v is not None and v is not False
    }
    return [
        word for name, value in given.items() for word in ([name] if value is True else [name, str(value)])
    ]


def _unless_auto(value: str) -> str | None:
    return None if value == "auto" else value
