"""`sealegs embed`"""

from pathlib import Path
from typing import Annotated

import typer

from sealegs.cli.arguments import DeviceOption, ModelOption, check_output
from sealegs.cli.terminal import say, show_progress, show_status
from sealegs.model.backbones import DEFAULT_MODEL
from sealegs.outputs.atomic import write_atomically
from sealegs.progress import reporting


def embed(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A folder of images.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.parquet", help="The embedding file.")
    ],
    model: ModelOption = None,
    second_encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="Store keel's second features too: dinov2.")
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Encode images once, into a file that `classify` takes in their place."""
    check_output(output, ".parquet")

    from sealegs.inputs.folder import Folder
    from sealegs.model.loading import load_model
    from sealegs.model.second_encoder import second_feature
    from sealegs.outputs.embedding_file import write_embeddings
    from sealegs.outputs.summary import ReadSummary

    folder = Folder(source)
    summary = ReadSummary(folder)
    with show_status("Loading the model"):
        loaded = load_model(DEFAULT_MODEL if model is None else model, device=device)
    features = dict(loaded.embedding_features)
    if second_encoder is not None:
        features[second_encoder] = second_feature(second_encoder, loaded.device)
    with write_atomically(output) as file, show_progress() as progress:
        runs = reporting(folder.read(loaded, features), progress, "Encoding", folder.size)
        write_embeddings(summary.counting(runs), loaded, features, file)
    say(summary.headline("Encoded", loaded), *summary.file_lines())
