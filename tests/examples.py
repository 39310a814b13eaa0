"""Read the manual's examples, and follow them as a reader would.

The blocks of a page run in order, in one folder:

- A `sh` or `python` block is run. It must exit 0, or with the N of its comment `# exits N`.
- A block whose first line is a comment with a file's name, such as `# conftest.py`, is saved there.
- A `text` block quotes lines that the last block printed. Only the numbers may differ.
- `<!-- serves -->` above a block says that it prints an address, and runs until Ctrl-C.
- `<!-- installs -->` above a block says that it is run apart, in a fresh copy of the checkout.
- `<!-- not run: why -->` above a block says that it needs an account, a GPU or the like.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tests.conftest import CHECKOUT
from tests.project import Project, wait_until

_BLOCK = re.compile(
    r"^(?:[ ]*<!-- (?P<marker>[^\n]+) -->\n)?"
    r"(?P<indent>[ ]*)```(?P<language>\w*)\n(?P<text>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
_FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")
_LOOPBACK_ADDRESS = re.compile(r"(http://(?:127\.0\.0\.1|localhost):\d+\S*)\s")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    marker: str

    @property
    def is_left_out(self):
        return self.marker.startswith("not run: ")


def read(page):
    return (CHECKOUT / page).read_text(encoding="utf-8")


def blocks(page):
    content = read(page)
    found = []
    for match in _BLOCK.finditer(content):
        line = content.count("\n", 0, match.start("text"))
        text = re.sub(f"^{match['indent']}", "", match["text"], flags=re.MULTILINE)
        found.append(Block(f"{page}:{line}", match["language"], text, match["marker"] or ""))
    return found


def without_numbers(text):
    return " ".join(re.sub(r"\d+(\.\d+)?", "0", text).split())


class Reader:
    """Someone who has installed the package, and pastes examples into a shell in one folder."""

    def __init__(self, folder):
        self.folder = folder
        self.output = ""
        # An outdated quotation is noted and not raised, so that the later examples still run.
        self.misquotes = []
        self.env = Project(folder).env
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env["CUDA_VISIBLE_DEVICES"] = ""
        self.env["MLFLOW_DISABLE_TELEMETRY"] = "true"

    def follow(self, page):
        for block in blocks(page):
            if not block.is_left_out and block.marker != "installs":
                self.take(block)

    def take(self, block):
        file_name = _FILE_NAME.match(block.text)
        if file_name:
            file = self.folder / file_name[1]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block.text, encoding="utf-8")
        elif block.marker == "serves":
            self._visit(block)
        elif block.language == "sh":
            self._run(block, ["bash", "-e", "-o", "pipefail", "-c", block.text])
        elif block.language == "python":
            self._run(block, [sys.executable, "-c", block.text])
        elif block.language == "text":
            self._find_in_output(block)

    def _start(self, command, log):
        # The output goes to a file, because an orphan could hold a pipe open.
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def _run(self, block, command):
        with tempfile.NamedTemporaryFile() as log:
            process = self._start(command, log)
            try:
                status = process.wait()
            finally:
                _end(process)
            self.output = Path(log.name).read_text(errors="replace")
        promised = re.search(r"# exits (\d+)", block.text)
        expected = int(promised[1]) if promised else 0
        assert status == expected, f"{block.place} exits {status}:\n{block.text}\n{self.output}"

    def _visit(self, block):
        with tempfile.NamedTemporaryFile() as log:
            process = self._start(["bash", "-ec", block.text], log)

            def printed_address():
                output = Path(log.name).read_text(errors="replace")
                assert process.poll() is None, f"{block.place} ended:\n{output}"
                return _LOOPBACK_ADDRESS.search(output)

            try:
                address = wait_until(printed_address)[1]
                without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                with without_proxy.open(address, timeout=60) as reply:
                    self.output = reply.read().decode()
            finally:
                _end(process)
        assert "<html" in self.output, block.place

    def _find_in_output(self, block):
        printed = without_numbers(self.output)
        for line in block.text.splitlines():
            if without_numbers(line) not in printed:
                self.misquotes.append(f"{block.place}: {line!r} is not in:\n{self.output}")


class Newcomer(Reader):
    """Someone who has only Python and a checkout, and none of the tests' settings."""

    def __init__(self, home):
        super().__init__(home / "checkout")
        leftovers = shutil.ignore_patterns("__pycache__")
        self.folder.mkdir()
        for name in ("pytest_mlebench", "competitions", "tests", "benchmarks"):
            shutil.copytree(CHECKOUT / name, self.folder / name, ignore=leftovers)
        for name in ("pyproject.toml", "conftest.py", "README.md", "LICENSE"):
            shutil.copy(CHECKOUT / name, self.folder)
        del self.env["PYTEST_ADDOPTS"], self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
        self.env["PATH"] = os.pathsep.join([f"{sys.base_prefix}/bin", os.defpath, "/usr/local/bin"])
        self.env["HOME"] = str(home)


def _end(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()
