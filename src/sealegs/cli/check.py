"""`sealegs check`"""

from typing import Annotated

import typer

from sealegs.cli.arguments import DeviceOption
from sealegs.cli.request import parse_settings
from sealegs.errors import SealegsError


def check(
    method: Annotated[str, typer.Argument(metavar="METHOD", help="module:Class, or a built-in name.")],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="OPTION=VALUE", help="One of the method's options.")
    ] = None,
    device: DeviceOption = "cpu",
) -> None:
    """Test a method against the contract that every method keeps. It downloads nothing."""
    from sealegs.contract import run_checks

    broken = 0
    for promise, failure in run_checks(method, parse_settings(settings or []), device):
        print(f"FAILED  {promise}\n        {failure}" if failure else f"ok      {promise}", flush=True)
        broken += failure is not None
    if broken:
        raise SealegsError(f"{method} breaks {broken} of the contract's promises")
