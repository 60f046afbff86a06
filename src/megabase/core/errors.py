"""The errors that a user can act on. Any other exception is a defect in megabase."""

from collections.abc import Iterable
from importlib import import_module
from itertools import islice
from typing import Any


class MegabaseError(Exception):
    """Base of the errors that the command shows as one message, with exit status 2."""


class InputError(MegabaseError, ValueError):
    """A file or option cannot be used. The message gives the place, the cause and the way out."""


class ResourceError(MegabaseError, RuntimeError):
    """The machine lacks something that the run needs: memory, disk, a device or a library."""


def examples(names: Iterable[object], limit: int = 3) -> str:
    """The first few names, quoted, for a message."""
    first = [str(name) for name in islice(names, limit + 1)]
    shown = ", ".join(
        repr(name if len(name) <= 60 else name[:57] + "...") for name in first[:limit]
    )
    return shown + (" and more" if len(first) > limit else "")


def plural(count: int, noun: str) -> str:
    """'1 sample' or '1,200 samples'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_words(items: Iterable[str]) -> str:
    """'a', 'a and b' or 'a, b and c'."""
    *first, last = list(items) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def require(condition: bool, message: str) -> None:
    """Raise an InputError with the message unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_choice(option: str, value: object, choices: Iterable[object]) -> None:
    """Raise an InputError that lists the choices unless the value is one of them."""
    allowed = list(choices)
    require(
        value in allowed, f"{option} must be one of {', '.join(map(str, allowed))}, not {value!r}."
    )


def import_library(module: str, purpose: str, package: str | None = None) -> Any:
    """Import a library that only some formats or models need, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ResourceError(
            f"{purpose} needs a library that could not be imported ({error}). "
            f"Install it with: pip install {package or module}"
        ) from error
