"""The error that bad input raises, the warning of a weak match, and helpers that keep a message short."""

import textwrap
from numbers import Integral


class SealegsError(ValueError):
    """Input that sealegs cannot use. The message is one line and names the cause.

    An image that cannot be read does not raise it. That image gets a row with the cause instead.

    Example:
        >>> try:
        ...     Classifier(["only one class"])
        ... except SealegsError as error:
        ...     print(error)
    """


class UnreadableImageError(SealegsError):
    """One image cannot be read. That fails its own row, where any other error ends the run."""


class DamagedArchiveError(SealegsError):
    """A zip, tar or Parquet file that cannot be read as one."""


class WeakMatchWarning(UserWarning):
    """The images suggest that the model cannot tell the classes apart. `Result.warning` has the same text.

    Example:
        >>> warnings.simplefilter("error", WeakMatchWarning)
    """


def brief(error: BaseException) -> str:
    """Another library's error as one short line."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return textwrap.shorten(text, 240, placeholder=" ...")


def check_count(number: object) -> None:
    if not isinstance(number, Integral) or int(number) < 0:
        raise SealegsError(f"the count must be a whole number of 0 or more, not {number!r}")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quoted(text: str) -> str:
    """A user's text, quoted, escaped and cut to fit in a message."""
    return repr(text if len(text) <= 60 else f"{text[:28]}...{text[-29:]}")
