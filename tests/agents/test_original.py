"""Agent folders in the form that openai/mle-bench uses."""

import json
import os
import subprocess

import pytest

from pytest_mlebench.agents.definition import load_agent
from pytest_mlebench.running.api import given_keywords
from pytest_mlebench.running.config import read_configs
from pytest_mlebench.running.startup.preflight import needs_image, plan_launch
from pytest_mlebench.support.errors import MleBenchError
from tests.agents.conftest import command
from tests.gate.model_server import KEY, ModelServer
from tests.project import SUBMIT_PERFECT, require

CONFIG = """\
defaults: &defaults
  start: searcher/start.sh
  dockerfile: searcher/Dockerfile
  kwargs_type: omegaconf
searcher:
  <<: *defaults
  kwargs: {search.depth: 20, copy: false, model: gemini-pro}
  env_vars: {STEP_LIMIT: 40, TIME_LIMIT_SECS: 86400}
searcher/dev:
  <<: *defaults
  kwargs_type: argparse
  kwargs:
    hub: ${{ secrets.HUB_TOKEN }}
  env_vars:
    LLM_KEY: ${{ secrets.OPENAI_API_KEY }}
    TIME_LIMIT_SECS: 86400
"""
TEMPLATE = """\
FROM mlebench-env
# The agent's home.
ARG AGENT_DIR
ENV AGENT_DIR=${AGENT_DIR}
RUN mkdir -p ${AGENT_DIR}
COPY requirements.txt ${AGENT_DIR}/requirements.txt
RUN conda run -n agent pip install -r ${AGENT_DIR}/requirements.txt && \\
    conda clean -afy
COPY . ${AGENT_DIR}
"""


ENDLESS_SEARCH = """\
import csv, time
with open("best.csv", "w") as best:
    print("PassengerId,Transported", file=best)
    for row in csv.DictReader(open("/home/data/test.csv")):
        print(row["PassengerId"], row["CryoSleep"] == "True", sep=",", file=best)
time.sleep(600)
"""


def write_folder(project, config=CONFIG, dockerfile=TEMPLATE, script="true"):
    folder = project.root / "renamed"
    folder.mkdir()
    (folder / "config.yaml").write_bytes(config if isinstance(config, bytes) else config.encode())
    (folder / "Dockerfile").write_text(dockerfile)
    (folder / "start.sh").write_text(script)
    return folder


def load(project, reference="./renamed"):
    return load_agent(reference, {}, base_dir=project.root)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_variants_and_arguments_are_read_as_the_original_reads_them(project, encoding):
    folder = write_folder(project, CONFIG.replace("\n", "\r\n").encode(encoding))

    plain, dev = load(project), load(project, "renamed/dev")

    assert plain.command_line == ("search.depth=20", "copy=False", "model=gemini-pro")
    assert (plain.step_limit, plain.settings.dockerfile) == (40, "Dockerfile")
    assert plan_launch(plain, folder, {}).providers == ()
    assert (dev.name, dev.command_line) == ("renamed/dev", ("--hub", "${{ secrets.HUB_TOKEN }}"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("a:\n  start: [\n", r"config.yaml, line 3, is not valid YAML"),
        ("", "config.yaml has no entry with `start`"),
        ("a: {dockerfile: Dockerfile}", r"config.yaml, agent a: .*`start`"),
        ("a: {start: a/start.sh}", r"config.yaml, agent a: .*`dockerfile`"),
        ("a: {start: start.sh, dockerfile: a/Missing}", r"no Missing .*config.yaml"),
        ("a: {start: start.sh, dockerfile: Dockerfile, kwargs: {b: 1}}", "needs `kwargs_type`"),
        ("a: {start: start.sh, dockerfile: Dockerfile, kwargs_type: click}", "`kwargs_type`"),
        ("a: {start: start.sh, dockerfile: Dockerfile, privileged: true}", "privileged container"),
        ("a: {start: start.sh, dockerfile: Dockerfile, env_vars: {TIME_LIMIT_SECS: x}}", "_SECS"),
        ("a: &a {start: start.sh, dockerfile: Dockerfile}\nb: *a", "several agents: a, b"),
    ],
)
def test_a_broken_config_is_named_with_its_key(project, config, message):
    write_folder(project, config)

    with pytest.raises(MleBenchError, match=message):
        load(project)


def test_an_unknown_variant_gets_the_nearest(project):
    write_folder(project)

    with pytest.raises(MleBenchError, match="Did you mean 'dev'"):
        load(project, "renamed/dve")


def test_an_agents_own_config_yaml_is_left_alone(project):
    (write_folder(project, "schedule: {start: 0.1, end: 0.01}") / "Dockerfile").unlink()

    assert not load(project).is_original


@pytest.mark.parametrize(
    ("more", "script", "expected"),
    [
        ("", "conda activate agent", None),
        ("COPY . /home/agent\nRUN pip install -r /home/agent/requirements.txt", "true", None),
        ("RUN apt-get install x", "true", "its Dockerfile has the step `RUN apt-get install x`"),
        ("ENV TOKEN=secret", "true", "its Dockerfile has the step `ENV TOKEN`"),
        ("", "source /opt/conda/bin/activate agent", "its start.sh names /opt/conda"),
    ],
)
def test_only_the_plain_template_can_do_without_an_image(project, more, script, expected):
    write_folder(project, dockerfile=TEMPLATE + more, script=script)

    assert needs_image(load(project), None) is bool(expected)
    assert load(project).why_its_dockerfile_is_needed == expected


def test_a_key_does_not_go_to_another_server_than_the_agent_names(project):
    variables = "{OPENAI_BASE_URL: 'http://127.0.0.1:1/v1', K: '${{ secrets.OPENAI_API_KEY }}'}"
    config = f"a: {{start: start.sh, dockerfile: Dockerfile, env_vars: {variables}}}"
    folder = write_folder(project, config)

    with ModelServer() as server, pytest.raises(MleBenchError, match="Export the same"):
        plan_launch(load(project), folder, server.environment)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 7200), ({"time_limit": "1h"}, 3600), ({"time_limit": "high=1h"}, 7200)],
)
def test_its_time_limit_holds_unless_the_option_is_given(project, options, expected):
    folder = write_folder(project, CONFIG.replace("86400", "7200"))

    (config,) = read_configs(given_keywords({"agent": folder, **options}), project.root)

    assert config.time_limit_sec(config.competition("aerial-cactus-identification")) == expected


def test_kwargs_of_the_type_env_are_variables(project):
    kwargs = "kwargs_type: env, kwargs: {MODEL: gpt-4o, TIME_LIMIT_SECS: 60}"
    write_folder(project, f"a: {{start: start.sh, dockerfile: Dockerfile, {kwargs}}}")

    agent = load_agent("./renamed", {"MODEL": "other"}, base_dir=project.root)

    assert (agent.command_line, agent.variables["MODEL"]) == ((), "other")
    assert agent.settings.time_limit == "60"


def launch_with(project, address, key, environ):
    kwargs = {"code.base_url": address, "code.api_key": f"${{{{ secrets.{key} }}}}"}
    entry = {"start": "start.sh", "dockerfile": "Dockerfile", "kwargs_type": "omegaconf"}
    config = json.dumps({"a": entry | {"kwargs": kwargs}})
    folder = write_folder(project, config, script='echo "$1"')
    return plan_launch(load(project), folder, environ)


@pytest.mark.parametrize(
    ("address", "key", "expected"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY", "http://gate/v1"),
        ("https://api.openai.com", "OPENAI_API_KEY", "http://gate"),
        ("{server}/chat/completions", "OPENAI_API_KEY", "http://gate/v1/chat/completions"),
        ("${{ secrets.ADDRESS }}", "OPENAI_API_KEY", "http://gate/v1"),
        ("https://other.invalid/v1", "OWN_KEY", "https://other.invalid/v1"),
    ],
)
def test_the_providers_address_beside_its_key_becomes_the_gates(project, address, key, expected):
    with ModelServer() as server:
        url = server.environment["OPENAI_BASE_URL"]
        environ = server.environment | {"ADDRESS": url, "OWN_KEY": "own-key-123"}
        launch = launch_with(project, address.replace("{server}", url), key, environ)
    inside = {"VALIDATION_URL": "http://gate/validate", "OPENAI_BASE_URL": "http://gate/v1"}
    inside |= {"AGENT_DIR": launch.folder, "PATH": os.defpath}

    said = subprocess.check_output(["bash", launch.start], cwd=launch.folder, env=inside, text=True)

    assert said == f"code.base_url={expected}\n"


def test_the_gates_token_is_not_sent_to_another_server(project):
    with ModelServer() as server, pytest.raises(MleBenchError, match=r"sets code\.base_url"):
        launch_with(project, "https://other.invalid/v1", "OPENAI_API_KEY", server.environment)


def test_a_secret_that_is_too_short_to_mask_is_refused(project):
    with pytest.raises(MleBenchError, match="PIN has fewer than 6 characters"):
        launch_with(project, "", "PIN", {"PIN": "12345\n"})


@pytest.mark.parametrize("runtime", ["docker", "bubblewrap"])
def test_an_agent_that_searches_until_its_own_timeout_is_graded(project, real_data, runtime):
    require(runtime)
    raw = real_data("kaggle/spaceship-titanic")
    command("prepare", "-c", "spaceship-titanic", "--raw", raw, "--data-dir", project.root / "data")
    script = """
        set -x
        eval "$(conda shell.bash hook)"; conda activate agent
        cd $AGENT_DIR
        timeout $TIME_LIMIT_SECS python search.py 2>&1 | tee $LOGS_DIR/search.log
        [ ${PIPESTATUS[0]} = 124 ] && cp best.csv $SUBMISSION_DIR/submission.csv
    """
    folder = write_folder(project, CONFIG.replace("86400", "3"), script=script)
    (folder / "requirements.txt").touch()
    (folder / "search.py").write_text(ENDLESS_SEARCH)
    project.env["PYTEST_MLEBENCH_LIBRARIES"] = "host"

    ran = project.run(
        *(f"--mle-agent={folder}", f"--mle-runtime={runtime}", "--mle-network=none"),
        *("--mle-competition=spaceship-titanic", "--mle-tier=valid"),
    )

    result = project.result("spaceship-titanic")
    assert (ran.code, result["stop_reason"], result["elapsed_sec"]) == (0, "time-limit", 3)
    assert result["score"] > 0.7


def test_a_folder_runs_in_the_image_of_its_dockerfile(tiny_base, project):
    dockerfile = """\
FROM mlebench-env:latest
ARG AGENT_DIR
ARG LOGS_DIR
ENV MODE=fast
RUN mkdir ${LOGS_DIR} ${AGENT_DIR}/inner && echo \\
from the build > /built
COPY . ${AGENT_DIR}
RUN sed -i s/UNPATCHED/patched/ ${AGENT_DIR}/start.sh && ls -A ${AGENT_DIR} > /context
WORKDIR ${AGENT_DIR}/inner
"""
    script = f"""
        echo "$(pwd) $MODE UNPATCHED $(cat /built) $TIME_LIMIT_SECS $(whoami)"; cat /context
        [ "$1 $2" = "--hub hub-"secret-value ] && echo "has its secret: $2"
        [ "$LLM_KEY" = "$OPENAI_API_KEY" ] && echo "has a token: $LLM_KEY"
        {SUBMIT_PERFECT}
    """
    folder = write_folder(project, dockerfile=dockerfile, script=script)
    (folder / ".env").write_text("KEY=1")
    (folder / ".dockerignore").write_text("# notes\nnotes.txt\n")
    (folder / "notes.txt").touch()
    project.toy()
    options = (f"--mle-agent={folder}/dev", "--mle-time-limit=200")

    with ModelServer() as server:
        project.env |= server.environment | {"HUB_TOKEN": "hub-secret-value"}
        project.env["PYTEST_MLEBENCH_BASE_IMAGE"] = tiny_base
        ran = project.run(*options)

    log = project.log()
    assert ran.outcomes == {"toy-seed0": "passed"}
    assert "/home/agent/inner fast patched from the build 200 nonroot" in log
    assert "has its secret: ****" in log
    assert "has a token: sk-mlebench-" in log
    assert not {".env", "notes.txt"} & set(log.split())
    for path in filter(lambda path: path.is_file(), project.run_dir.rglob("*")):
        assert not any(s.encode() in path.read_bytes() for s in (KEY, "hub-secret-value")), path
