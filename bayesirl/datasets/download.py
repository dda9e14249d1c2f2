"""Verified, cached copies of a data set's files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pooch

RETRIES = 3  # after 1, 2 and 3 seconds


@dataclass(frozen=True)
class Archive:
    """Where a data set's files are published, and the SHA-256 of each."""

    name: str
    url: str
    checksums: Mapping[str, str]

    def fetch(self, file: str) -> Path:
        """Return the path of `file`, downloading it unless a sound copy is in the cache."""
        cache = os.environ.get("BAYESIRL_DATA_DIR") or pooch.os_cache("bayesirl")
        folder = Path(cache).expanduser() / self.name / "raw"
        mirror = os.environ.get("BAYESIRL_DATA_URL")
        url = f"{mirror.rstrip('/')}/{self.name}/raw/{file}" if mirror else f"{self.url}/{file}"
        registry = {file: f"sha256:{self.checksums[file]}"}
        archive = pooch.Pooch(folder, "", registry, {file: url}, retry_if_failed=RETRIES)
        # The files are small, and pooch leaves the socket of a failed streaming request open.
        downloader = pooch.HTTPDownloader(stream=False)
        try:
            return Path(archive.fetch(file, downloader=downloader))
        except (OSError, ValueError) as error:  # pooch reports a wrong checksum as ValueError
            raise OSError(
                f"Could not get a verified copy of {url}: {error}\n"
                f"Download {self.url}/{file} yourself and put it in {folder}, or set "
                "BAYESIRL_DATA_URL to a mirror. BAYESIRL_DATA_DIR changes the cache folder."
            ) from None
