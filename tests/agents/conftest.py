import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from pytest_mlebench.records.folder import AttemptFolder
from pytest_mlebench.runtimes.docker_engine import DockerRuntime
from tests.gate.model_server import KEY, ModelServer
from tests.gate.test_checks import NO_TOOLS_HERE
from tests.images import busybox_root, import_image
from tests.project import require, wait_until


@pytest.fixture(scope="session")
def build_cache(tmp_path_factory, worker_id):
    """One for all workers, so that each environment is built once."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent
    return Path(os.environ.get("MLEBENCH_TEST_CACHE") or shared / "build-cache")


@pytest.fixture(autouse=True)
def no_registry(monkeypatch):
    """No test asks a real registry for anything, or depends on the images that the host has."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "PYTEST_MLEBENCH_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PYTEST_MLEBENCH_BASE_IMAGE", "none")


@pytest.fixture
def project(project):
    """The project's own pytest inherits no PYTEST_* variable, so it must be told as well."""
    project.env["PYTEST_MLEBENCH_BASE_IMAGE"] = "none"
    return project


@pytest.fixture
def docker_api():
    require("docker")
    return DockerRuntime().api


@pytest.fixture
def tiny_base(docker_api, tmp_path, monkeypatch):
    """A shell and nothing else, as the base image. What is built on it is removed afterwards."""
    root = busybox_root(tmp_path / "root")
    name = f"mlebench-test-{uuid.uuid4().hex[:12]}"
    (root / "name").write_text(name)
    image = import_image(docker_api, root, name)
    monkeypatch.setenv("PYTEST_MLEBENCH_BASE_IMAGE", image)
    yield image
    layer = docker_api.inspect_image(image)["RootFS"]["Layers"][0]
    for built in docker_api.images("pytest-mlebench-*"):
        if layer in docker_api.inspect_image(built["Id"])["RootFS"].get("Layers", ()):
            docker_api.remove_image(built["Id"], force=True)
    docker_api.remove_image(image, force=True)


@pytest.fixture
def run(project, build_cache):
    require("docker")
    project.env["XDG_CACHE_HOME"] = str(build_cache)
    project.env["PYTEST_MLEBENCH_BASE_IMAGE"] = os.environ.get("MLEBENCH_TEST_BASE_IMAGE", "none")

    def run(agent, script, *options, meanwhile=lambda: None, **arguments):
        with ModelServer(script) as server:
            server.check_script = as_at_openai(lambda _: "Fine.")
            project.env |= server.environment
            if arguments.get("model", "").startswith("gemini"):
                project.env |= server.gemini_environment
                del project.env["OPENAI_BASE_URL"]  # or that would serve it
            process = project.start(
                f"--mle-agent={agent}",
                "--mle-runtime=docker",
                "--mle-network=none",
                "--mle-tier=valid",
                "--mle-time-limit=15m",
                *(f"--mle-agent-arg={key}={value}" for key, value in arguments.items()),
                *options,
            )
            try:
                meanwhile()
            except BaseException:
                process.terminate()
                raise
            return project.finish(process), server

    return run


def as_at_openai(answer):
    """OpenAI's newest model takes no tools on Chat Completions (BerriAI/litellm#34569)."""

    def checked(call):
        if call.model == "gpt-6.1-sol" and call.route.endswith("completions") and call.tool_names:
            return NO_TOOLS_HERE
        return answer(call)

    return checked


def kill_the_try_once(project, competition, file, *, calls):
    """Kills the supervisor, and so the container, when the agent has made that file in `code`.

    The calls until then must be on record too. They get there in the background, a moment later.
    """
    folder = AttemptFolder(project.attempt(competition))
    wait_until((folder.code / file).exists, seconds=900)
    wait_until(lambda: folder.live_heartbeat().progress.usage.requests >= calls)
    os.kill(folder.live_heartbeat().pid, signal.SIGKILL)


def opt_in(variable, meaning):
    return pytest.mark.skipif(not os.environ.get(variable), reason=f"set {variable} {meaning}")


def command(*words):
    words = [sys.executable, "-m", "pytest_mlebench", *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, check=False).stdout


def assert_is_clean(project):
    """The audit flags nothing, and no file of the run holds the real key."""
    assert json.loads(command("audit", project.run_dir, "--json"))["findings"] == []
    files = [path for path in project.run_dir.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]
