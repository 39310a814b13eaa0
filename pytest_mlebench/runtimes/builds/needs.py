"""What an agent asks of its environment."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_mlebench.records.storage import read_agent_text
from pytest_mlebench.runtimes.libraries import BASE_IMAGE_FILES
from pytest_mlebench.support.errors import MleBenchError, unknown
from pytest_mlebench.support.files import read_user_text
from pytest_mlebench.support.text import Say

LIBRARIES_VARIABLE = "PYTEST_MLEBENCH_LIBRARIES"
HOST_LIBRARIES = "host.txt"  # This empty list stands for whatever pytest's own Python has.
_LIBRARY_SETS = {
    "core": "the core ML libraries",
    "full": "the full ML libraries (several gigabytes)",
}
# A line that brings in a file of the agent's: another list, a wheel or a project folder.
_REFERS_TO_FILES = re.compile(
    r"^\s*(-[rcef]|--(requirement|constraint|editable|find-links)|[./]|[\w.-]+/)"
    r"|file:|^\s*[\w.+-]+\.(whl|zip|tar\.gz)\b",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Libraries:
    """The ML libraries that the agent's code may count on."""

    file_name: str
    text: str
    description: str

    def warn(self, say: Say) -> None:
        """Say on every run that deep learning is missing, if it is."""
        if self.file_name == "core.txt":
            say(
                "the core libraries have no PyTorch or TensorFlow. "
                f"For those, set {LIBRARIES_VARIABLE}=full"
            )

    @property
    def files(self) -> dict[str, str]:
        constraints = ""
        if self.file_name in ("core.txt", "full.txt"):
            constraints = (BASE_IMAGE_FILES / "constraints.txt").read_text()
        return {self.file_name: self.text, "constraints.txt": constraints}


@dataclass(frozen=True, kw_only=True)
class Needs:
    agent: str
    folder: Path  # frozen, and named by its digest
    image: str | None = None
    dockerfile: str | None = None
    requirements: str | tuple[str, ...] | None = None  # a file in `folder`, or its lines
    without_dependencies: tuple[str, ...] = ()
    own_python: str | None = None
    why_an_image: str | None = None  # if the Dockerfile does more than install the requirements
    needs_deep_learning: bool = False  # unless the user has chosen the libraries

    @property
    def requirements_stand_in(self) -> bool:
        """Whether they do the Dockerfile's work where it cannot be built."""
        return bool(self.dockerfile) and not self.why_an_image

    @cached_property
    def libraries(self) -> Libraries:
        default = "core"
        if self.needs_deep_learning:
            default = "full"
        name = os.environ.get(LIBRARIES_VARIABLE) or default
        if name == "host":
            return Libraries(HOST_LIBRARIES, "", "the libraries of pytest's own Python")
        if name in _LIBRARY_SETS:
            text = (BASE_IMAGE_FILES / f"{name}.txt").read_text()
            return Libraries(f"{name}.txt", text, _LIBRARY_SETS[name])
        if not os.path.isfile(name):
            hint = "Or name a requirements file."
            choices = [*_LIBRARY_SETS, "host"]
            raise unknown(f"value of {LIBRARIES_VARIABLE}", name, choices, hint=hint)
        return Libraries("own.txt", read_user_text(Path(name)), f"the libraries in {name}")

    @cached_property
    def _text(self) -> str:
        if not isinstance(self.requirements, str):
            text = "\n".join(self.requirements or ())
        elif (self.folder / self.requirements).is_file():
            text = read_agent_text(self.folder / self.requirements)
        else:
            raise MleBenchError(f"{self.requirements} is not among the files of {self.agent}.")
        # An editable install would point into the folder that the build discards.
        return re.sub(r"(?m)^\s*(-e\s+|--editable[ =])", "", text)

    @property
    def _file_name(self) -> str:
        if isinstance(self.requirements, str):
            return self.requirements
        return "agent-toml.txt"

    @property
    def pip_arguments(self) -> list[list[str]]:
        """For each `pip install` to run in the folder from `staged`."""
        runs = []
        if re.search(r"(?m)^\s*[^#\s]", self._text):
            runs.append(["--requirement", self._file_name])
        if self.without_dependencies:
            runs.append(["--no-deps", *self.without_dependencies])
        return runs

    @property
    def _uses_files(self) -> bool:
        return bool(_REFERS_TO_FILES.search("\n".join([self._text, *self.without_dependencies])))

    @property
    def requirements_key(self) -> str:
        """An edit to the agent's code changes this only if the requirements refer to its files."""
        files = ""
        if self._uses_files:
            files = self.folder.name
        return content_key(self._text, self.without_dependencies, self.own_python, files)

    @contextlib.contextmanager
    def staged(self) -> Iterator[Path]:
        """A copy of what pip needs, since it writes beside a project that it builds."""
        with tempfile.TemporaryDirectory(prefix="mle-build-") as temporary:
            folder = Path(temporary, "agent")
            if self._uses_files:
                shutil.copytree(self.folder, folder, symlinks=True)
            file = folder / self._file_name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            file.write_text(self._text, encoding="utf-8")
            yield folder


def content_key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
