"""Writing results so that a crash, or a second run, loses nothing."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from bayesirl.storage import checked_result


@contextmanager
def atomically(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a place to write, and put it at `path` only once it is whole."""
    refusal = FileExistsError(f"{path} exists. Choose another path, or ask to overwrite it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}.")
    if os.path.lexists(path) and not overwrite:
        raise refusal
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if os.path.lexists(path) and not overwrite:
            raise refusal
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save(idata: xr.DataTree, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a result as netCDF. The file appears whole or not at all.

    Examples
    --------
    >>> save(idata, "posterior.nc")
    """
    with atomically(Path(path), overwrite=overwrite) as draft:
        checked_result(idata).to_netcdf(draft, engine="h5netcdf")


def load(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a result, refusing any other file and any newer format.

    Examples
    --------
    >>> save(idata, "posterior.nc")
    >>> load("posterior.nc").attrs["seed"].item()
    0
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        return checked_result(xr.load_datatree(Path(path), engine="h5netcdf"))
    except (OSError, TypeError) as error:
        raise ValueError(f"{path} is not a whole result of bayesirl.fit.") from error
