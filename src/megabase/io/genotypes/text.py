"""Opening the text files of genotype formats, which are streamed as bytes."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from megabase.core.errors import InputError

_BUFFER_BYTES = 1 << 20
_COMPRESSIONS = {b"\x28\xb5": "zstd", b"\x1f\x8b": "gzip"}


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """A text file's bytes, decompressed and without a byte-order mark."""
    try:
        with path.open("rb") as raw:
            compression = _COMPRESSIONS.get(raw.read(2))
        with io.BufferedReader(pa.input_stream(str(path), compression), _BUFFER_BYTES) as file:
            if file.peek(3).startswith(codecs.BOM_UTF8):
                file.read(3)
            elif file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise InputError(f"{path} is UTF-16 text. Save it as UTF-8.")
            yield file
    except OSError as error:
        if error.errno is not None and error.filename != str(path):
            raise  # A full disk, say, met by the caller.
        raise InputError(
            f"{path} cannot be read ({error}). If it is cut off or damaged, copy it again."
        ) from error


def decode(text: bytes, path: Path, line: int) -> str:
    """UTF-8 text, or an error that names the line."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8."
        ) from None
