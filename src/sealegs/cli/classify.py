"""`sealegs classify`"""

import shlex
import sys
import time
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from sealegs.cli import flags
from sealegs.cli.flags import flag
from sealegs.cli.terminal import say, say_files, say_headline, show_loading, show_progress, show_status
from sealegs.errors import SealegsError, count, quoted

if TYPE_CHECKING:
    from sealegs import Classifier, Source


def _teaching(value: str, meaning: str, **more: Any) -> Any:
    return flag(value, meaning, rich_help_panel="Teach and check", **more)


def classify(
    sources: flags.Sources,
    classes: flags.Classes = None,
    classes_file: flags.ClassesFile = None,
    background: flags.Background = None,
    min_confidence: flags.MinConfidence = 0,
    output: Annotated[
        Path | None,
        flag(
            "FILE", "The table: .csv, .jsonl or .parquet.", "--output", "-o", show_default="standard output"
        ),
    ] = None,
    top_k: Annotated[int, flag("K", "Add the K likeliest classes to the table.", min=0)] = 0,
    report: Annotated[Path | None, flag("OUT.html", "Write a page with thumbnails.")] = None,
    segments: Annotated[Path | None, flag("OUT.csv", "Write each clip's stretches of one label.")] = None,
    link_into: Annotated[Path | None, flag("FOLDER", "Make class folders of links to the images.")] = None,
    copy_into: Annotated[Path | None, flag("FOLDER", "Make class folders of copies of the images.")] = None,
    labels: Annotated[
        list[Path] | None, _teaching("PATH", "Teach it answers: a CSV, or class folders. Repeat it for more.")
    ] = None,
    ask: Annotated[
        int | None, _teaching("N", "Write the images most worth an answer, to fill in for --labels.", min=1)
    ] = None,
    ask_into: Annotated[
        Path | None, _teaching("NEW.csv", "Where to write them.", show_default="ask.csv")
    ] = None,
    truth: Annotated[
        list[Path] | None,
        _teaching("PATH", "Score against true labels: a CSV, or class folders. `none` is no class."),
    ] = None,
    audit: Annotated[
        int | None, _teaching("N", "Write a random sample, to fill in for --truth.", min=1)
    ] = None,
    audit_into: Annotated[
        Path | None, _teaching("NEW.csv", "Where to write it.", show_default="audit.csv")
    ] = None,
    min_accuracy: Annotated[
        float | None, _teaching("P", "Keep only labels that --truth shows to be this accurate, such as 0.95.")
    ] = None,
    method: flags.Method = None,
    settings: flags.Settings = None,
    model: flags.Model = None,
    online: Annotated[
        bool, flag("", "Label each batch as it is learned from, in order of path.", "--online")
    ] = False,
    load_state: flags.LoadState = None,
    save_state: Annotated[Path | None, flag("FILE", "Save what was learned, as safetensors.")] = None,
    frozen: Annotated[bool, flag("", "Apply the loaded state, and learn nothing.", "--frozen")] = False,
    seed: flags.Seed = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    image_column: flags.ImageColumn = None,
    fps: flags.Fps = None,
    cache: flags.Cache = None,
    no_cache: flags.NoCache = False,
    ray: flags.Ray = False,
    ray_address: flags.RayAddress = None,
    ray_workers: flags.RayWorkers = None,
) -> None:
    """Learn from a set of images with no labels, then label them."""
    if frozen and (online or load_state is None):
        raise SealegsError("--frozen needs --load-state, and cannot go with --online")
    if link_into and copy_into:
        raise SealegsError("give --link-into or --copy-into, not both")
    if (ask_into and not ask) or (audit_into and not audit):
        raise SealegsError("--ask-into goes with --ask N, and --audit-into with --audit N")
    if min_accuracy is not None and not truth:
        raise SealegsError("--min-accuracy needs --truth; --audit 300 draws a sample to fill in for that")
    specs = flags.parse_classes(classes, classes_file, background, needed=load_state is None)
    options = flags.parse_settings(settings)
    on_ray = flags.RayFlags.parse(ray, ray_address, ray_workers, device)
    if on_ray and online:
        raise SealegsError("--online learns in the images' order, so it cannot go with --ray")
    loading = flags.model_keywords(device, precision, cache, no_cache, on_ray)

    from sealegs import (
        TableWriter,
        Tally,
        draw_audit,
        find_threshold,
        open_source,
        read_answers,
        write_class_folders,
        write_questions,
        write_report,
        write_segments,
    )
    from sealegs.outputs import destinations
    from sealegs.outputs.questions import unused_name
    from sealegs.outputs.waiting import WaitingResults
    from sealegs.run import check_teachable
    from sealegs.scoring.audit import check_accuracy
    from sealegs.scoring.score import NothingToScoreError, score
    from sealegs.scoring.truth import rows_left_blank

    if min_accuracy is not None:
        check_accuracy(min_accuracy)
    with show_status("Listing the images"):
        source = open_source(*sources, image_column=image_column, fps=fps)
    started, folders, labels, truth = time.monotonic(), link_into or copy_into, labels or [], truth or []
    ask_into = (ask_into or unused_name("ask")) if ask else None
    audit_into = (audit_into or unused_name("audit")) if audit else None
    outputs = destinations.prepare(
        source,
        output,
        report,
        folders,
        save_state,
        link=bool(link_into),
        inputs=[*labels, *truth, classes_file, load_state],
        questions=[path for path in (ask_into, audit_into) if path],
        segments=segments,
    )
    with show_loading():
        classifier = flags.classifier_from(load_state, specs, method, options, model, seed, loading)
        if labels or ask:
            check_teachable(classifier)
        classifier.prepare(source.recorded_model)
    with show_status("Finding the images that have labels"):
        answers = [read_answers(path, source, classifier.classes) for path in labels]
        true_labels = _read_truths(truth, source, classifier)
    tally, dropped_before = Tally(), classifier.dropped_updates
    scored: list[str] = []
    # A bar would draw over a table that is going to the same terminal.
    stdout, bar = sys.stdout.buffer, bool(output) or not sys.stdout.isatty()
    with flags.cluster_for(on_ray, classifier) as cluster, show_progress(bar=bar) as progress:
        for answered, given in answers:
            classifier.teach(answered, given, progress=progress, cluster=cluster)
        if online:
            pieces = classifier.iter_step(source, flush=True, progress=progress)
        else:
            call = classifier.iter_predict if frozen else classifier.iter_fit_predict
            pieces = call(source, progress=progress, cluster=cluster)
        pieces, threshold = (piece.withhold_below(min_confidence) for piece in pieces), None
        if min_accuracy is not None:
            waiting = WaitingResults(pieces, top_k)
            threshold = find_threshold(Tally(waiting), source, true_labels, min_accuracy)
            pieces = (piece.withhold_below(threshold.confidence) for piece in waiting)
        try:
            with TableWriter(output or stdout, top_k=top_k) as table:
                for piece in pieces:
                    table.write(piece)
                    tally.add(piece)
                tally.files.check_some_read(cluster.skipped if cluster else source.skipped)
        except BrokenPipeError:
            if unwritten := ", ".join(map(str, outputs)):
                say(f"error: the table's reader stopped early, so {unwritten} was not saved")
            raise
        try:
            scored += score(tally, source, true_labels).lines() if true_labels else []
            can_score = bool(true_labels)
        except NothingToScoreError as error:
            can_score, scored = False, [f"Nothing was scored: {error}."]
        scored += [str(threshold)] if threshold else []
        if segments:
            write_segments(tally, source, segments)
        if report:
            write_report(tally, source, report, truth=true_labels if can_score else None, progress=progress)
        if folders:
            write_class_folders(tally, source, folders, link=bool(link_into), progress=progress)
        if ask and ask_into:
            passed = rows_left_blank(labels, source)
            # The copy keeps the cluster's account of the whole source for the summary.
            rows = classifier.suggest(source, ask + len(passed), progress=progress, cluster=copy(cluster))
            rows = [row for row in rows if row not in passed][:ask]
            write_questions(tally, source, rows, ask_into)
            scored.append(_what_next(rows, ask_into, "most worth an answer", "--labels", labels))
        if audit and audit_into:
            rows = draw_audit(tally, audit, checked=true_labels, seed=classifier.seed)
            write_questions(tally, source, rows, audit_into, guesses=False)
            scored.append(_what_next(rows, audit_into, "drawn at random", "--truth", truth))
    # The state is saved last, so that a killed run that is typed again does not learn from its images twice.
    if save_state:
        classifier.save(save_state)

    say_headline("Labelled", tally.files, started, classifier.model, source, cluster)
    say(*tally.class_lines(), *filter(None, [tally.taught_line(), tally.strangers_line()]))
    if classifier.learns:
        say(tally.changes_line())
    if dropped := classifier.dropped_updates - dropped_before:
        say(f"Dropped {count(dropped, 'update')} whose result was not finite.")
    say_files(tally.files, source, cluster)
    say(*scored, *filter(None, [tally.warning_line()]))


def _read_truths(paths: Iterable[Path], source: "Source", classifier: "Classifier") -> dict[int, str | None]:
    from sealegs import read_truth

    merged: dict[int, str | None] = {}
    for path in paths:
        truth = read_truth(path, source, classifier.classes)
        if differing := [row for row, label in truth.items() if merged.setdefault(row, label) != label]:
            [item] = source.items_at(differing[:1])
            raise SealegsError(f"{path} gives {quoted(item.id)} another true label than an earlier --truth")
    return merged


def _what_next(rows: Sequence[int], path: Path, kind: str, option: str, earlier: Sequence[Path]) -> str:
    again = shlex.join(word for each in (*earlier, path) for word in (option, str(each)))
    wrote = f"Wrote {count(len(rows), 'image')} {kind} to {path}."
    return f"{wrote} Fill in its label column, and run again with {again}" if rows else wrote
