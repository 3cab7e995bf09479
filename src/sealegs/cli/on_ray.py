"""The `--ray` flags of `classify` and `embed`."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import typer

from sealegs.cli.arguments import Loading
from sealegs.cli.terminal import say, show_status
from sealegs.errors import SealegsError
from sealegs.extras import require_extra

if TYPE_CHECKING:
    from sealegs.cluster.runs import Cluster
    from sealegs.model.clip import Model

_PANEL = "More than one machine"
RayOption = Annotated[
    bool, typer.Option("--ray", metavar="", help="Share the work out with Ray Data.", rich_help_panel=_PANEL)
]
RayAddressOption = Annotated[
    str | None,
    typer.Option(
        "--ray-address",
        metavar="ADDRESS",
        help="The cluster to join: auto, or HOST:PORT.",
        show_default="$RAY_ADDRESS, or else a local Ray",
        rich_help_panel=_PANEL,
    ),
]
RayWorkersOption = Annotated[
    int | None,
    typer.Option(
        "--ray-workers", metavar="N", min=1, show_default="enough to fill the cluster", rich_help_panel=_PANEL
    ),
]


@dataclass(frozen=True)
class OnRay:
    address: str | None
    workers: int | None
    loading: Loading

    @staticmethod
    def asked(ray: bool, address: str | None, workers: int | None, loading: Loading) -> "OnRay | None":
        if not (ray or address or workers):
            return None
        require_extra("ray", "--ray")
        if loading.device not in ("auto", "cpu", "cuda"):
            raise SealegsError("Ray gives each worker its GPU, so --device must be auto, cpu or cuda")
        address = address or os.environ.get("RAY_ADDRESS") or None
        if address and address.startswith(("ray://", "http")):
            raise SealegsError(
                f"run the command on a node of the cluster, with auto or HOST:PORT, not {address}"
            )
        return OnRay(None if address == "local" else address, workers, loading)

    def own_loading(self) -> Loading:
        """The machine that gives the orders may have no GPU."""
        return replace(self.loading, device="auto") if self.loading.device == "cuda" else self.loading

    @contextmanager
    def cluster(self, model: "Model") -> Iterator["Cluster"]:
        from sealegs.cluster.runs import Cluster
        from sealegs.cluster.session import ray_session

        # Ray prints of a worker's death to standard output, which may hold the table.
        with redirect_stdout(sys.stderr), ExitStack() as stack:
            with show_status("Joining Ray" if self.address else "Starting Ray"):
                session = stack.enter_context(ray_session(self.address))
            loading = self.loading
            cluster = Cluster(session, model, loading.device, loading.precision, loading.cache, self.workers)
            each = cluster.workers()
            say(f"Ray workers: {each.count}. Cores for each: {each.cores:g}. GPUs for each: {each.gpus}.")
            yield cluster
