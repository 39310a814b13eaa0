"""Environments that build themselves. Every index and registry here is the test's own."""

import os
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

import pytest_mlebench as mle
from pytest_mlebench.agents.definition import load_agent
from pytest_mlebench.catalogue.data import CompetitionData
from pytest_mlebench.catalogue.registry import Catalogue
from pytest_mlebench.running.startup.preflight import ready_environment
from pytest_mlebench.runtimes import host_environment
from pytest_mlebench.runtimes.builds import choice, images
from pytest_mlebench.runtimes.builds.host_settings import LoginMask, pip_variables
from pytest_mlebench.runtimes.builds.index_relay import without_login
from pytest_mlebench.runtimes.builds.needs import Needs
from pytest_mlebench.runtimes.builds.venvs import find_python
from pytest_mlebench.runtimes.libraries import BASE_IMAGE_FILES, libraries_in
from pytest_mlebench.runtimes.registry import load_runtime
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.files import cache_dir, regular_files
from tests.agents.index import PASSWORD, Index, wheel
from tests.agents.test_original import TEMPLATE, write_folder
from tests.gate.model_server import ModelServer
from tests.project import SUBMIT_PERFECT, require


@pytest.fixture
def index(project, monkeypatch):
    """As a user sets one up: in pip.conf, with a password. The ML libraries are one tiny wheel."""
    with Index() as server:
        settings = f"[global]\nindex-url = {server.address}\nretries = 0\n[install]\nuser = yes\n"
        (project.root / "pip.conf").write_text(settings)
        (project.root / "libraries.txt").write_text("toylibrary\n")
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            monkeypatch.delenv(name)
            project.env.pop(name)
        for name, file in (
            ("PIP_CONFIG_FILE", "pip.conf"),
            ("PYTEST_MLEBENCH_LIBRARIES", "libraries.txt"),
        ):
            monkeypatch.setenv(name, str(project.root / file))
            project.env[name] = os.environ[name]
        yield server


def ready(project, runtime="process", said=None, reference="agent"):
    agent = load_agent(reference, {}, base_dir=project.root)
    say = [] if said is None else said
    return ready_environment(agent, load_runtime(runtime), image=None, hidden=[], say=say.append)


def test_requirements_are_built_once_and_follow_their_content(project, index):
    folder = project.agent("true", 'requirements = ["toyone"]')
    with ThreadPoolExecutor() as pool:
        first, twin = pool.map(lambda _: ready(project), range(2))
    (folder / "start.sh").write_text("echo edited")
    after_edit = ready(project)
    project.agent("true", 'requirements = ["toytwo"]')
    second = ready(project)

    assert first == twin == after_edit != second
    assert [name for name in index.downloads if name != "toylibrary"] == ["toyone", "toytwo"]
    assert not [p for p in regular_files(cache_dir()) if PASSWORD.encode() in p.read_bytes()]


def test_a_failed_build_shows_its_last_lines_and_is_not_kept(project, index):
    project.agent("true", 'requirements = ["missing"]')

    for _ in range(2):
        with pytest.raises(MleBenchError, match="No matching distribution found for missing") as e:
            ready(project)

    assert "could not build the requirements of agent" in str(e.value)
    assert PASSWORD not in str(e.value)


@pytest.mark.parametrize("runtime", ["docker", "bubblewrap"])
def test_an_agent_finds_its_requirements_and_the_libraries_but_not_us(project, index, runtime):
    require(runtime)
    script = """
python -c 'import toyfirst, toylibrary; print("has", toyfirst.NAME, toylibrary.NAME)'
python -c 'import pytest_mlebench' 2> /dev/null || echo lacks the harness
pip install -q --no-index "$AGENT_DIR"/toylate*.whl && python -c 'import toylate, toyown'
python -c 'import toyfirst; open(toyfirst.__file__, "a")' 2> /dev/null || echo cannot write there
"""
    folder = project.agent(script + SUBMIT_PERFECT, 'requirements = "requirements.txt"')
    for name in ("toyown", "toylate"):
        (folder / f"{name}-1.0-py3-none-any.whl").write_bytes(wheel(name))
    lines = "toyfirst\r\n./toyown-1.0-py3-none-any.whl\r\n"
    (folder / "requirements.txt").write_bytes(lines.encode("utf-16"))
    project.toy()

    ran = project.run(f"--mle-runtime={runtime}", umask=0o077 if runtime == "docker" else -1)

    assert ran.outcomes == {"toy-seed0": "passed"}
    assert "runs in a host environment, since" in ran.output
    assert "asking the registry" not in ran.output
    assert project.log() == "has toyfirst toylibrary\nlacks the harness\ncannot write there\n"


def test_the_originals_template_runs_where_no_image_can_be_had(project, index):
    require("docker")
    script = f"""set -e
eval "$(conda shell.bash hook)"
conda activate agent
conda run -n agent --no-capture-output python -c 'import toyfirst, toylibrary'
{SUBMIT_PERFECT}"""
    folder = write_folder(project, dockerfile=TEMPLATE, script=script)
    (folder / "requirements.txt").write_text("toyfirst\n")
    project.toy()

    ran = project.run(f"--mle-agent={folder}")

    assert ran.outcomes == {"toy-seed0": "passed"}
    assert "in place of its Dockerfile, since PYTEST_MLEBENCH_BASE_IMAGE is none" in ran.output


@pytest.mark.parametrize(
    ("requirements", "follows"),
    [("a==1", False), ("a @ https://x.invalid/a.whl", False), ("-r b.txt", True), ("-e .", True)],
)
def test_only_requirements_that_name_files_follow_the_agents_files(requirements, follows):
    needs = [Needs(agent="a", folder=Path(name), requirements=(requirements,)) for name in "xy"]

    assert (needs[0].requirements_key != needs[1].requirements_key) is follows


@pytest.mark.parametrize(("uses_gpus", "has_torch"), [(True, True), (False, False)])
def test_a_run_on_gpus_gets_the_deep_learning_libraries(uses_gpus, has_torch):
    libraries = Needs(agent="a", folder=Path(), needs_deep_learning=uses_gpus).libraries

    assert ("torch==" in libraries.text) is has_torch
    pinned = {line.partition("==")[0] for line in libraries.files["constraints.txt"].splitlines()}
    for line in filter(lambda line: line[:1].isalpha(), libraries.text.splitlines()):
        assert re.match(r"[\w.-]+", line)[0] in pinned


class BuiltError(Exception):
    pass


@pytest.fixture
def begin(project, monkeypatch):
    """Starts a run with data of the right names, and stops it at its build, with the libraries."""

    def build(needs, *_):
        raise BuiltError(needs.libraries.file_name)

    def run(toml, competition="leaf-classification"):
        data = CompetitionData(Catalogue().get(competition), project.root / "data")
        for file in (data.answers, data.sample_submission):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("id\n1\n")
        options = {"data_dir": data.data_dir, "run_dir": project.run_dir, "gpus": "none"}
        agent = project.agent("cat instructions.txt", f'network = "none"\n{toml}')
        return mle.run(agent=agent, competition=competition, runtime="process", **options)

    monkeypatch.setattr(choice, "build_environment", build)
    monkeypatch.setattr(host_environment, "libraries_in", lambda _: {"numpy": "2.1"})
    monkeypatch.setenv("PYTEST_MLEBENCH_REHEARSE", "never")
    with ModelServer() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield run


@pytest.mark.parametrize(
    ("models", "competition", "expected"),
    [
        (["gpt-4o"], "leaf-classification", "full.txt"),
        (["gpt-4o"], "spaceship-titanic", "core.txt"),
        ([], "leaf-classification", "core.txt"),
    ],
)
def test_on_the_75_an_agent_with_a_model_has_pytorch_on_cpus(begin, models, competition, expected):
    with pytest.raises(BuiltError, match=expected):
        begin(f"requirements = []\nmodels = {models}", competition)


def test_pytests_own_python_needs_deep_learning_unless_it_is_meant(begin, project, monkeypatch):
    with pytest.raises(MleBenchError, match=r"no PyTorch.*requirements = \[\].*LIBRARIES=host"):
        begin('models = ["gpt-4o"]')
    monkeypatch.setenv("PYTEST_MLEBENCH_LIBRARIES", "host")

    begin('models = ["gpt-4o"]')

    told = "Python libraries: numpy 2.1. PyTorch, TensorFlow and JAX are not installed."
    assert told in project.log("leaf-classification")


def test_requirements_go_on_top_of_pytests_own_python_if_that_is_meant(project, index):
    require("bubblewrap")
    project.toy()
    uses = "python -c 'import toyone, sklearn' && ! python -c 'import pytest_mlebench.cli' || exit"
    project.agent(f"cat instructions.txt; {uses}{SUBMIT_PERFECT}", 'requirements = ["toyone"]')
    project.env["PYTEST_MLEBENCH_LIBRARIES"] = "host"

    assert project.run("--mle-runtime=bubblewrap", "--mle-network=none").code == 0
    assert "scikit-learn" in project.log()


def test_libraries_are_known_by_their_usual_names(tmp_path):
    entries = ["torch-2.8.0+cpu.dist-info", "xgboost_cpu-3.1.dist-info", "six-1.16.dist-info"]
    for name in (*entries, "scikit_learn-1.7.2-py3.11.egg-info", "torch"):
        (tmp_path / name).mkdir()

    found = libraries_in([str(tmp_path), "/nowhere"])

    assert found == {"scikit-learn": "1.7", "torch": "2.8", "xgboost": "3.1"}


def test_a_missing_python_says_how_to_get_one(monkeypatch):
    monkeypatch.setenv("PYTEST_MLEBENCH_PYTHON", sys.executable)

    assert find_python("3.11", "a") == Path(sys.executable).resolve()
    with pytest.raises(MleBenchError, match=r"needs Python 3.99 .*uv python install 3.99"):
        find_python("3.99", "a")


@pytest.mark.parametrize("is_listening", [False, True])
def test_a_registry_that_refuses_or_never_answers_holds_nothing_up(
    project, docker_api, monkeypatch, is_listening
):
    write_folder(project, dockerfile=TEMPLATE + "RUN true\n")
    monkeypatch.delenv("PYTEST_MLEBENCH_BASE_IMAGE")
    monkeypatch.setattr(images, "ORIGINAL_BASE", "mlebench-test-absent")
    monkeypatch.setattr(images, "REGISTRY_TIMEOUT_SEC", 1 if is_listening else 60)
    with socket.socket() as registry:
        registry.bind(("127.0.0.1", 0))
        if is_listening:
            registry.listen()
        name = f"127.0.0.1:{registry.getsockname()[1]}/miniforge:1"
        monkeypatch.setenv("PYTEST_MLEBENCH_BASE_FROM", name)
        reason = "does not answer" if is_listening else "cannot be pulled"
        words = f"needs an image, but .*{reason}.*--mle-image.*the step `RUN true`"
        with pytest.raises(MleBenchError, match=words):
            ready(project, "docker", reference="./renamed")


def test_an_images_build_uses_a_private_index_and_keeps_no_password(
    project, index, tiny_base, docker_api, monkeypatch
):
    monkeypatch.setenv("https_proxy", "http://me:proxy-pa55word@127.0.0.1:1")
    folder = project.agent("true", 'dockerfile = "Dockerfile"')
    (folder / "Dockerfile").write_text(
        'FROM mlebench-env\nRUN wget -O- "$PIP_INDEX_URL/toyfirst/" | grep whl '
        '&& echo "proxy $https_proxy" && grep -q CERTIFICATE "$PIP_CERT"\n'
    )
    said = []

    image = ready(project, "docker", said).image
    assert ready(project, "docker", said).image == image

    (announcement,) = (line for line in said if line.startswith("building"))
    log = Path(announcement.rpartition("Log: ")[2]).read_text()
    assert "proxy http://****@127.0.0.1:1" in log
    kept = log + repr([docker_api.history(image), docker_api.inspect_image(image)])
    assert b"pa55word" not in kept.encode() + b"".join(docker_api.get_image(image))


@pytest.mark.parametrize(
    ("step", "message"),
    [("RUN echo no such $((6*7)); false", "no such 42\n.*non-zero"), ("RUM true", "RUM")],
)
def test_a_broken_dockerfile_shows_its_last_lines(project, tiny_base, step, message):
    folder = project.agent("true", 'dockerfile = "Dockerfile"')
    (folder / "Dockerfile").write_text(f"FROM {tiny_base}\n{step}\n")

    with pytest.raises(MleBenchError, match=f"(?s)from its Dockerfile.*{message}"):
        ready(project, "docker")


def test_the_relay_serves_only_the_build_and_keeps_links_on_itself(index):
    with without_login(index.address) as address:
        page = requests.get(f"{address}/toyfirst/", timeout=60).text
        place = address.partition("@")[2].removesuffix("/simple")
        stranger = requests.get(f"http://{place}/simple/toyfirst/", timeout=60)

    assert f'href="http://{place}/files/' in page
    assert stranger.status_code == 401


def test_pips_settings_are_read_in_its_order_and_masked(index, monkeypatch):
    assert pip_variables().items() >= {"PIP_INDEX_URL": index.address, "PIP_RETRIES": "0"}.items()
    assert "PIP_USER" not in pip_variables()

    monkeypatch.setenv("PIP_INDEX_URL", "https://a%40token@index.invalid/simple")

    assert pip_variables()["PIP_INDEX_URL"] == "https://a%40token@index.invalid/simple"
    assert LoginMask()("a@token at https://b:c@host/") == "******* at https://****@host/"


def test_the_base_image_pins_what_it_starts_from():
    assert "@sha256:" in (BASE_IMAGE_FILES / "Dockerfile").read_text().partition("\nFROM")[0]
