"""Identify an agent by its files, and keep a copy that a run can rely on."""

import hashlib
import os
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_mlebench.agents.definition import BUILT_IN_DIR
from pytest_mlebench.agents.private_files import (
    ENV_FILE,
    LabelFinder,
    kind_of_folder,
)
from pytest_mlebench.records.folder import RunFolder
from pytest_mlebench.support.credentials import is_credential
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.files import built_once, cache_dir, file_digest
from pytest_mlebench.support.text import printable
from pytest_mlebench.tables.errors import first_few

MAX_FILES = 100_000
_LEFT_OUT = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox"}
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class AgentFiles:
    folder: Path
    sources: dict[Path, Path]  # by their paths in the copy
    digest: str
    left_out: dict[Path, str] = field(default_factory=dict)  # what each private file is

    @property
    def stored_digest(self) -> str:
        """The digest of a run's copy, which covers private files if that still holds some."""
        if self.left_out and self.folder.parent.name == RunFolder(Path()).frozen_agent.name:
            return list_stored_files(self.folder).digest
        return self.digest

    def what_is_left_out(self) -> list[str]:
        names: dict[str, list[str]] = {}
        for file, reason in sorted(self.left_out.items()):
            names.setdefault(reason, []).append(str(file.relative_to(self.folder)))
        return [
            printable(f"the agent is not given {first_few(files)}: {reason}")
            for reason, files in names.items()
        ]

    def contents(self) -> dict[str, bytes]:
        """What `digest` takes from each file, by its path."""
        return {str(path): _content(source) for path, source in self.sources.items()}

    def keep(self, destination: Path) -> None:
        """Copy the files as they are now, for the user's eyes only."""
        destination.parent.mkdir(mode=0o700, exist_ok=True)
        destination.mkdir()
        self._copy(destination)

    def freeze(self) -> Path:
        """A copy in the cache that is fit to run."""
        folder = cached_copy(self.digest)
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return built_once(folder, self._copy_to_run)

    def _copy(self, destination: Path) -> None:
        for path, source in self.sources.items():
            (destination / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, destination / path, follow_symlinks=False)

    def _copy_to_run(self, destination: Path) -> None:
        self._copy(destination)
        if _digest({path: destination / path for path in self.sources}) != self.digest:
            raise MleBenchError(f"{self.folder} changed while it was copied. Start again.")
        for script in destination.rglob("*.sh"):
            if script.is_file() and not script.is_symlink():
                _mend_line_ends(script)


def cached_copy(digest: str) -> Path:
    return cache_dir() / "agents" / Path(digest.removeprefix("sha256:")).name


def list_agent_files(folder: Path, hidden: Collection[Path]) -> AgentFiles:
    """List the agent's own files, even where it is a whole project.

    None lies under `hidden`, or holds keys or the test labels of a competition that lies there
    or in the agent's folder.
    """
    files, skipped = _walk(folder, hidden)
    left_out = {}
    if folder.parent != BUILT_IN_DIR:
        labels = LabelFinder([*hidden, *skipped])
        for file in files:
            reason = labels.why_private(file)
            if is_credential(file, folder):
                reason = "credentials"
            if reason:
                left_out[file] = reason
    sources = {file.relative_to(folder): file for file in files if file not in left_out}
    sources |= _scaffold_code(folder)
    return AgentFiles(folder, sources, _digest(sources), left_out)


def list_stored_files(copy: Path) -> AgentFiles:
    """List a run's copy of an agent as it was stored, which is what its recorded digest covers."""
    files, _ = _walk(copy, ())
    sources = {file.relative_to(copy): file for file in files}
    return AgentFiles(copy, sources, _digest(sources))


def _walk(folder: Path, hidden: Collection[Path]) -> tuple[list[Path], list[Path]]:
    """Find the files and links, and the folders that are passed over for holding answers."""
    excluded = {path.resolve() for path in hidden}
    files, skipped, pending = [], [], [folder]
    while pending:
        for path in pending.pop().iterdir():
            if path.name in _LEFT_OUT or ENV_FILE.fullmatch(path.name) or path in excluded:
                continue
            if path.is_symlink() or path.is_file():
                files.append(path)
            elif kind_of_folder(path):
                skipped.append(path)
            elif path.is_dir() and not (path / "pyvenv.cfg").exists():
                pending.append(path)
        if len(files) > MAX_FILES:
            raise MleBenchError(
                f"{folder} has more than {MAX_FILES:,} files, and each attempt gets a copy. "
                "Give the agent a folder of its own, and put large things in an image."
            )
    return files, skipped


def _mend_line_ends(script: Path) -> None:
    """No shell can run a script as a Windows editor saves it."""
    content = script.read_bytes()
    is_text = b"\0" not in content  # An installer such as Miniforge's ends in an archive.
    if is_text and (b"\r\n" in content or content.startswith(_BYTE_ORDER_MARK)):
        script.chmod(script.stat().st_mode | 0o200)
        script.write_bytes(content.removeprefix(_BYTE_ORDER_MARK).replace(b"\r\n", b"\n"))


def _scaffold_code(folder: Path) -> dict[Path, Path]:
    """A built-in scaffold's own package, and the modules that the scaffolds share."""
    own = BUILT_IN_DIR / "scaffolds" / folder.name
    if folder.parent != BUILT_IN_DIR or not own.is_dir():
        return {}
    files = (*own.parent.glob("*.py"), *own.parent.glob("*.sh"), *own.glob("*.py"))
    return {file.relative_to(BUILT_IN_DIR): file for file in files}


def _digest(sources: Mapping[Path, Path]) -> str:
    digest = hashlib.sha256()
    for path, source in sorted(sources.items()):
        digest.update(os.fsencode(path) + b"\0" + _content(source))
    return f"sha256:{digest.hexdigest()}"


def _content(source: Path) -> bytes:
    if source.is_symlink():
        return os.fsencode(os.readlink(source)) + b"\0"
    return bytes.fromhex(file_digest(source))
