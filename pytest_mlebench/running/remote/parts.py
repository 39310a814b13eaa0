"""Folders as archives in a store, named by their content and verified as they arrive."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from pytest_mlebench.records.store import Store
from pytest_mlebench.records.transit import Part
from pytest_mlebench.support import tar
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.files import cache_dir, file_digest


def send_part(store: Store, prefix: str, entries: Mapping[str, Path]) -> Part:
    """Upload these entries as one object within `prefix`, unless it is there."""
    with _scratch() as scratch:
        file = Path(scratch, "part.tar")
        tar.pack(file, entries)
        digest = file_digest(file)
        part = Part(
            key=f"{prefix}/{digest[:24]}.tar", size_bytes=file.stat().st_size, sha256=digest
        )
        if part.key not in store.versions(prefix):
            store.upload(part.key, file)
    return part


def fetch_part(store: Store, part: Part, folder: Path, *, with_links: bool = False) -> None:
    """Unpack it into `folder`. Raises MleBenchError if it is not what was sent."""
    place = f"{store.address}/{part.key}"
    with _scratch() as scratch:
        file = Path(scratch, "part.tar")
        try:
            store.download(part.key, file)
        except FileNotFoundError:
            raise MleBenchError(f"{place} is missing.") from None
        if file_digest(file) != part.sha256:
            raise MleBenchError(
                f"{place} is damaged: it has not the checksum that it was sent with."
            )
        tar.unpack(file, folder, with_links=with_links)


def _scratch() -> tempfile.TemporaryDirectory[str]:
    """In the cache, since the system's temporary folder may be too small for a part."""
    cache_dir().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="part-", dir=cache_dir())
