"""`sealegs check`"""

from typing import Annotated

import typer

from sealegs.cli import flags
from sealegs.cli.flags import flag
from sealegs.errors import SealegsError


def check(
    method: Annotated[str, typer.Argument(metavar="METHOD", help="module:Class, or a built-in name.")],
    settings: Annotated[
        list[str] | None, flag("OPTION=VALUE", "One of the method's options.", "--set")
    ] = None,
    device: flags.Device = "cpu",
) -> None:
    """Test a method against the contract that every method keeps. It downloads nothing."""
    from sealegs.contract import run_checks

    broken = 0
    for promise, failure in run_checks(method, flags.parse_settings(settings), device):
        print(f"FAILED  {promise}\n        {failure}" if failure else f"ok      {promise}", flush=True)
        broken += failure is not None
    if broken:
        raise SealegsError(f"{method} breaks {broken} of the contract's promises")
