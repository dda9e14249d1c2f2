"""The latest state of a run of Markov chains, from which a killed fit resumes to the same draws.

The file is a header, a checksum and MessagePack, replaced whole. Nothing is unpickled.
"""

import dataclasses
import glob
import hashlib
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from bayesirl.core.files import atomically
from bayesirl.core.version import __version__
from bayesirl.inference.backend import UnsuitableError
from bayesirl.inference.target import Target

MAGIC, LAYOUT = b"bayesirl checkpoint\n", 4
WRITING_SHARE = 0.03  # of a run's time
_TAG = msgpack.ExtType(0, b"")  # the key of a tagged value, which no dictionary of ours can have


class Checkpoint:
    """A fit's file. The fit may try several samplers in turn, and only the latest is kept.

    The caller holds a lock on it.
    """

    def __init__(self, path: Path, target: Target, settings: Any) -> None:
        self.path, self._attempt, self._due, self._failed = path, 0, 0.0, False
        identity = target.program.checksum() + repr((__version__, LAYOUT, settings)).encode()
        #: Identifies the data, model and settings.
        self.digest = hashlib.sha256(identity).hexdigest()
        self._header = MAGIC + self.digest.encode()
        self._saved = self._read() if path.exists() else None
        for draft in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 32}.part"):
            draft.unlink()  # of a run that was killed as it wrote

    def resume(self, rng: np.random.Generator) -> Any:
        """Begin the next sampler's run. Return its saved progress, with `rng` as it then was."""
        self._attempt, progress = self._attempt + 1, None
        if self._saved and self._saved[0] > self._attempt:
            raise UnsuitableError  # as the saved run found
        if self._saved:
            (_, rng.bit_generator.state, progress), self._saved = self._saved, None
        self._rng = rng.bit_generator.state
        return progress

    def save(self, progress: Callable[[], Any], *, forced: bool) -> None:
        """Write the progress, unless the last write was too recent for what it cost."""
        if (began := time.monotonic()) < self._due and not forced:
            return
        saved = [self._attempt, self._rng, progress()]
        try:
            content = msgpack.packb(saved, default=_encoded, strict_types=True)
            with atomically(self.path, overwrite=True) as draft, draft.open("wb") as file:
                file.writelines([self._header, hashlib.sha256(content).digest(), content])
        except (OSError, ValueError) as error:  # a full disk or a 4 GB array must not cost draws
            if not self._failed:
                print(f"bayesirl: the checkpoint is not being kept: {error}", file=sys.stderr)
            self._failed = True
        self._due = began + (time.monotonic() - began) / WRITING_SHARE

    def _read(self) -> Any:
        with self.path.open("rb") as file:
            if not self._header.startswith(found := file.read(len(self._header))):
                other = "one for other data, settings or versions"
                raise ValueError(
                    f"{self.path} is not this fit's checkpoint, but "
                    f"{other if MAGIC in found else 'another file'}. Move or delete it."
                )
            checksum, content = file.read(hashlib.sha256().digest_size), file.read()
        with suppress(KeyError):
            if hashlib.sha256(content).digest() == checksum:
                return msgpack.unpackb(content, object_hook=_decoded, strict_map_key=False)
        return None  # it was damaged, and starting over gives the same draws


def _encoded(thing: Any) -> dict[Any, Any]:
    """Tag what MessagePack has no type for."""
    kind = type(thing)
    if dataclasses.is_dataclass(thing):
        thing = [getattr(thing, field.name) for field in dataclasses.fields(thing)]
    if isinstance(thing, list | tuple | frozenset):
        return {_TAG: [kind.__module__, kind.__name__, *thing]}
    if kind is int:  # a generator's state has 128 bits
        return {_TAG: ["builtins", "int", str(thing)]}
    array, name = np.asarray(thing), "scalar" if isinstance(thing, np.generic) else "array"
    if np.isfortran(array):  # products round by the layout, so that must survive too
        return {_TAG: ["numpy", "transposed", array.T]}
    return {_TAG: ["numpy", name, array.dtype.str, [*array.shape], array.tobytes()]}


def _decoded(mapping: dict[Any, Any]) -> Any:
    match mapping.get(_TAG):
        case ["numpy", "transposed", array]:
            return array.T
        case ["numpy", name, dtype, shape, content]:
            array = np.frombuffer(content, dtype).reshape(shape).copy()
            return array[()] if name == "scalar" else array
        case ["builtins", "int", digits]:
            return int(digits)
        case ["builtins", name, *parts]:
            return {"tuple": tuple, "frozenset": frozenset}[name](parts)
        case [module, name, *parts]:
            record: Any = getattr(sys.modules.get(module), name, None)
            is_record = hasattr(record, "_fields") or dataclasses.is_dataclass(record)
            if not (module.startswith("bayesirl.inference.") and is_record):
                raise KeyError(name)
            return record(*parts)
    return mapping
