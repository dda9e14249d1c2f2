"""A journal of a run's legs, from which a killed fit resumes to the same draws.

Everything between legs follows from the seed, so a resumed run does it again and reads each leg's
outcome back. A record is its length, then an ``.npz`` of plain arrays: nothing is unpickled.
"""

import hashlib
import io
import json
import os
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from bayesirl.inference.target import Target
from bayesirl.version import __version__

MAGIC = b"bayesirl checkpoint\n"


class Journal:
    """Hands back what was recorded, in order, and then records."""

    def __init__(self, path: str | os.PathLike[str], target: Target, settings: Any) -> None:
        self.path = Path(path)
        identity = target.program.checksum() + repr((__version__, settings)).encode()
        header = MAGIC + hashlib.sha256(identity).digest()
        with self.path.open("ab+") as file:  # which shows now whether it can be written
            file.seek(0)
            found = file.read(len(header))
        if not header.startswith(found):
            other = "one for other data, settings or versions" if MAGIC in found else "another file"
            raise ValueError(
                f"{path} is not this fit's checkpoint, but {other}. Move or delete it."
            )
        self.position = len(header) if found == header else None
        self._header = b"" if self.position else header
        if self._header:  # it appears with its first record, so a refused fit leaves nothing
            self.path.unlink()

    def replay(self) -> Any:
        """Return the next record, or None once they run out."""
        if self.position is None:
            return None
        with self.path.open("rb+") as file:
            file.seek(self.position)
            size = int.from_bytes(file.read(8), "little")
            try:
                data = io.BytesIO(file.read(min(size, self.path.stat().st_size)))
                if len(data.getbuffer()) < size:
                    raise EOFError
                with np.lib.npyio.NpzFile(data) as arrays:
                    record = _rebuilt(json.loads(arrays["layout"].item()), arrays)
            except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
                file.truncate(self.position)  # the end, or a record that the kill cut short
                self.position = None
                return None
            self.position = file.tell()
        return record

    def record(self, record: Any) -> None:
        arrays: dict[str, Any] = {}
        arrays["layout"] = np.array(json.dumps(_laid_out(record, arrays)))
        np.savez(data := io.BytesIO(), allow_pickle=False, **arrays)
        with self.path.open("ab") as file:
            file.write(self._header + len(data.getbuffer()).to_bytes(8, "little") + data.getvalue())
        self._header = b""


def _laid_out(thing: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(thing, dict):
        return ["dict", {key: _laid_out(own, arrays) for key, own in thing.items()}]
    if isinstance(thing, list | tuple):
        kind = f"{type(thing).__module__}:{type(thing).__name__}"
        return [kind, [_laid_out(own, arrays) for own in thing]]
    if thing is None or type(thing) in (bool, int, float, str):
        return ["plain", thing]
    if isinstance(thing, bytes):
        return ["bytes", thing.hex()]
    arrays[name := str(len(arrays))] = np.asarray(thing)
    return ["scalar" if isinstance(thing, np.generic) else "array", name]


def _rebuilt(layout: Any, arrays: Any) -> Any:
    kind, content = layout
    match kind:
        case "plain":
            return content
        case "bytes":
            return bytes.fromhex(content)
        case "array" | "scalar":
            return arrays[content][()] if kind == "scalar" else arrays[content]
        case "dict":
            return {key: _rebuilt(own, arrays) for key, own in content.items()}
    parts, (module, name) = [_rebuilt(own, arrays) for own in content], kind.split(":")
    if module == "builtins":
        return parts if name == "list" else tuple(parts)
    named = getattr(sys.modules.get(module), name, None)
    if not (
        module.startswith("bayesirl.") and isinstance(named, type) and issubclass(named, tuple)
    ):
        raise KeyError(kind)
    return tuple.__new__(named, parts)
