"""`sealegs classify`"""

import sys
import time
from pathlib import Path
from typing import Annotated

from sealegs.cli import flags
from sealegs.cli.flags import flag
from sealegs.cli.terminal import say, say_files, say_headline, show_loading, show_progress, show_status
from sealegs.errors import SealegsError, count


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
    link_into: Annotated[Path | None, flag("FOLDER", "Make class folders of links to the images.")] = None,
    copy_into: Annotated[Path | None, flag("FOLDER", "Make class folders of copies of the images.")] = None,
    truth: Annotated[
        Path | None, flag("PATH", "Score against true labels: a CSV, or class folders. `none` is no class.")
    ] = None,
    method: flags.Method = None,
    settings: flags.Settings = None,
    model: flags.Model = None,
    online: Annotated[
        bool, flag("", "Label each batch as it is learned from, in order of path.", "--online")
    ] = False,
    load_state: Annotated[
        Path | None, flag("FILE", "Start from a saved state, with its classes and settings.")
    ] = None,
    save_state: Annotated[Path | None, flag("FILE", "Save what was learned, as safetensors.")] = None,
    frozen: Annotated[bool, flag("", "Apply the loaded state, and learn nothing.", "--frozen")] = False,
    seed: flags.Seed = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    image_column: flags.ImageColumn = None,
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
    specs = flags.parse_classes(classes, classes_file, background, needed=load_state is None)
    options = flags.parse_settings(settings)
    on_ray = flags.RayFlags.parse(ray, ray_address, ray_workers, device)
    if on_ray and online:
        raise SealegsError("--online learns in the images' order, so it cannot go with --ray")
    loading = flags.model_keywords(device, precision, cache, no_cache, on_ray)

    from sealegs import (
        Classifier,
        TableWriter,
        Tally,
        open_source,
        read_truth,
        write_class_folders,
        write_report,
    )
    from sealegs.outputs import destinations
    from sealegs.scoring.score import NothingToScoreError, score

    with show_status("Listing the images"):
        source = open_source(*sources, image_column=image_column)
    started, folders = time.monotonic(), link_into or copy_into
    outputs = destinations.prepare(
        source,
        output,
        report,
        folders,
        save_state,
        link=bool(link_into),
        inputs=[truth, classes_file, load_state],
    )
    with show_loading():
        if load_state:
            classifier = Classifier.load(load_state, model, method=method, **loading)
            classifier.check_settings(load_state, specs, seed, options)
        else:
            classifier = flags.new_classifier(specs, method, options, model, seed, loading)
            classifier.prepare(source.recorded_model)
    with show_status("Finding the images that have true labels"):
        true_labels = read_truth(truth, source, classifier.classes) if truth else None
    tally, dropped_before = Tally(), classifier.dropped_updates
    # A bar would draw over a table that is going to the same terminal.
    stdout, bar = sys.stdout.buffer, bool(output) or not sys.stdout.isatty()
    with flags.cluster_for(on_ray, classifier) as cluster, show_progress(bar=bar) as progress:
        if online:
            pieces = classifier.iter_step(source, flush=True, progress=progress)
        else:
            call = classifier.iter_predict if frozen else classifier.iter_fit_predict
            pieces = call(source, progress=progress, cluster=cluster)
        try:
            with TableWriter(output or stdout, top_k=top_k) as table:
                for piece in pieces:
                    table.write(piece := piece.withhold_below(min_confidence))
                    tally.add(piece)
                tally.files.check_some_read(cluster.skipped if cluster else source.skipped)
        except BrokenPipeError:
            if unwritten := ", ".join(map(str, outputs)):
                say(f"error: the table's reader stopped early, so {unwritten} was not saved")
            raise
        try:
            scored = [*score(tally, source, true_labels).lines()] if true_labels else []
        except NothingToScoreError:
            true_labels, scored = None, ["No image with a true label could be read."]
        if report:
            write_report(tally, source, report, truth=true_labels, progress=progress)
        if folders:
            write_class_folders(tally, source, folders, link=bool(link_into), progress=progress)
    # The state is saved last, so that a killed run that is typed again does not learn from its images twice.
    if save_state:
        classifier.save(save_state)

    say_headline("Labelled", tally.files, started, classifier.model, source, cluster)
    say(*tally.class_lines(), *filter(None, [tally.strangers_line()]))
    if classifier.learns:
        say(tally.changes_line())
    if dropped := classifier.dropped_updates - dropped_before:
        say(f"Dropped {count(dropped, 'update')} whose result was not finite.")
    say_files(tally.files, source, cluster)
    say(*scored, *filter(None, [tally.warning_line()]))
