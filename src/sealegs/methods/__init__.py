"""Each module or folder here is the method of its name. `parts` holds what they share."""

import inspect
import pkgutil
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from sealegs.errors import SealegsError, brief

if TYPE_CHECKING:
    from sealegs.methods.parts.method import Method

MethodChoice: TypeAlias = str | type["Method[Any]"]

DEFAULT_METHOD = "keel"

_CLASSIFIERS_OWN_KEYWORDS = {"classes", "method", "model", "device", "precision", "seed", "cache"}


def method_names() -> list[str]:
    """They are read from the file names, so that listing methods does not import torch."""
    return sorted(m.name.replace("_", "-") for m in pkgutil.iter_modules(__path__) if m.name != "parts")


def is_outside(name: str) -> bool:
    """Whether finding the method would import someone else's code. A name from a file must never do so."""
    return ":" in name


def find_method(choice: MethodChoice) -> type["Method[Any]"]:
    """A built-in method by its name, or an outside one as module:Class or as the class itself."""
    from sealegs.methods.parts.method import Method
    from sealegs.methods.parts.options import Options

    found: Any = choice
    if isinstance(choice, str):
        found = _import_outside(choice) if is_outside(choice) else _import_built_in(choice)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise SealegsError(f"the method {choice!r} is not a subclass of sealegs.Method")
    if inspect.isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise SealegsError(f"the method {name_of(choice)} must define {missing}")
    if not (isinstance(found.options_type, type) and issubclass(found.options_type, Options)):
        raise SealegsError(f"the options_type of {name_of(choice)} must be a subclass of sealegs.Options")
    if taken := _CLASSIFIERS_OWN_KEYWORDS & found.options_type.model_fields.keys():
        raise SealegsError(f"an option cannot be named {min(taken)}, which is Classifier's own keyword")
    return found


def name_of(choice: MethodChoice) -> str:
    if isinstance(choice, str):
        return choice
    package, _, module = choice.__module__.rpartition(".")
    return module.replace("_", "-") if package == __name__ else f"{choice.__module__}:{choice.__qualname__}"


def _import_built_in(name: str) -> Any:
    if name not in method_names():
        raise SealegsError(
            f"unknown method {name!r}; choose from {', '.join(method_names())}, or give module:Class"
        )
    return import_module(f"{__name__}.{name.replace('-', '_')}").METHOD


def _import_outside(name: str) -> Any:
    module = name.partition(":")[0]
    if module.endswith(".py"):
        raise SealegsError(f"cannot load the method {name!r}: give module:Class, with no .py")
    # An installed command does not look in the current folder. Last, so that it hides no package.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    invalidate_caches()
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        origin = getattr(sys.modules.get(module), "__file__", None)
        found = f" ({module} is {origin})" if origin else ""
        raise SealegsError(
            f"cannot load the method {name!r} as module:Class: {brief(error)}{found}"
        ) from error
