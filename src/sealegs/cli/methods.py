"""`sealegs methods`"""

import inspect
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from sealegs.methods import DEFAULT_METHOD, find_method, method_names


def methods(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this method.")] = None,
) -> None:
    """Describe the methods, and the options that `--set` takes."""
    from sealegs import TeachableMethod

    console = Console(markup=False, highlight=False, emoji=False)
    for method_name in [name] if name else method_names():
        method = find_method(method_name)
        console.print(method_name + (" (the default)" if method_name == DEFAULT_METHOD else ""), style="bold")
        for paragraph in (inspect.getdoc(method) or "").split("\n\n"):
            console.print(paragraph.replace("\n", " "), end="\n\n")
        if not issubclass(method, TeachableMethod):
            console.print("It cannot be taught.", end="\n\n")
        table = Table("Option", "Default", "Meaning", box=None)
        for option, field in method.options_type.model_fields.items():
            meaning = " ".join((field.description or "").split())
            table.add_row(option, "" if field.default is None else str(field.default), meaning)
        console.print(table)
        console.print()
