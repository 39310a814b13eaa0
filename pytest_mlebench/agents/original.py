"""Agent folders written for openai/mle-bench: `config.yaml`, a Dockerfile and `start.sh`."""

import re
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import msgspec

from pytest_mlebench.agents.settings import AgentSettings
from pytest_mlebench.records.storage import convert, read_agent_text
from pytest_mlebench.support.errors import MleBenchError, unknown
from pytest_mlebench.support.text import one_line
from pytest_mlebench.support.units import parse_duration

CONFIG = "config.yaml"
_WAY_OUT = "If the file is not meant to declare the agent, put an agent.toml beside it."
_ARGUMENT_STYLES = {"argparse": "--key value", "omegaconf": "key=value", "env": "environment"}
# The steps of the original's template Dockerfile, which only installs requirements.txt.
_TEMPLATE_STEP = re.compile(
    r"FROM (--platform=\S+ )?mlebench-env(:latest)?"
    r"|ARG (\w+_DIR|CONDA_ENV_NAME|REQUIREMENTS)(=\S+)?"
    r"|ENV (SUBMISSION|LOGS|CODE|AGENT)_DIR=\$\w+_DIR"
    r"|COPY (\. \$AGENT_DIR/?|requirements\.txt \$AGENT_DIR/(requirements\.txt)?)"
    r"|RUN mkdir( -p)?( \$\w+_DIR)+"
    r"|RUN (conda run -n (agent|\$CONDA_ENV_NAME) )?pip install (--no-cache-dir )?-r "
    r"(\$AGENT_DIR/requirements\.txt|\$REQUIREMENTS)( && conda clean -afy)?"
)


class _Entry(msgspec.Struct, kw_only=True):
    start: str
    dockerfile: str
    kwargs: dict[str, Any] | None = None
    kwargs_type: Literal["argparse", "omegaconf", "env"] | None = None
    env_vars: dict[str, Any] | None = None
    privileged: bool = False


def read_original_settings(folder: Path, variant: str) -> AgentSettings | None:
    """None if `config.yaml` is the agent's own business, and declares no agent."""
    source = folder / CONFIG
    entries = {
        str(name): entry
        for name, entry in _read_yaml(source).items()
        if isinstance(entry, dict)
        and ("dockerfile" in entry or str(entry.get("start")).endswith(".sh"))
    }
    if not entries and (folder / "Dockerfile").exists():
        raise MleBenchError(f"{source} has no entry with `start` and `dockerfile`. {_WAY_OUT}")
    if not entries:
        return None
    name = _choose(list(entries), folder, variant)
    place = f"{source}, agent {name}"
    entry = convert(entries[name], _Entry, place)
    if entry.kwargs and not entry.kwargs_type:
        raise MleBenchError(f"{place}: `kwargs` needs `kwargs_type`: argparse, omegaconf or env.")
    # Values are spelled as Python spells them (True, None), which is what these agents parse.
    environment = {k: str(v) for k, v in (entry.env_vars or {}).items() if v is not None}
    content: dict[str, Any] = {
        "start": _within(folder, entry.start),
        "dockerfile": _within(folder, entry.dockerfile),
        "privileged": entry.privileged,
        "argument_style": _ARGUMENT_STYLES[entry.kwargs_type or "argparse"],
        "arguments": {key: str(value) for key, value in (entry.kwargs or {}).items()},
        "model_arguments": (),
        "environment": environment,
    }
    variables = environment
    if entry.kwargs_type == "env":
        variables = environment | content["arguments"]
    if variables.get("STEP_LIMIT", "").isdecimal():
        content["step_limit"] = int(variables["STEP_LIMIT"])
    if "TIME_LIMIT_SECS" in variables:
        content["time_limit"] = _time_limit(variables["TIME_LIMIT_SECS"], place)
    return convert(content, AgentSettings, place)


def _time_limit(seconds: str, place: str) -> str:
    try:
        parse_duration(seconds)
    except MleBenchError as error:
        raise MleBenchError(f"{place}: TIME_LIMIT_SECS: {error}") from None
    return seconds


def why_only_an_image_will_do(dockerfile: Path, start: Path) -> str | None:
    """None if a virtual environment can stand in for the agent's image."""
    lines = [line for line in read_agent_text(dockerfile).splitlines() if line.strip()[:1] != "#"]
    text = re.sub(r"\$\{(\w+)\}", r"$\1", "\n".join(lines).replace("\\\n", " "))
    steps = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    if not steps:
        return "its Dockerfile is empty"
    for step in steps:
        if not _TEMPLATE_STEP.fullmatch(step.replace("/home/agent", "$AGENT_DIR")):
            # Its start is enough to find it, and a value could be a secret.
            return f"its Dockerfile has the step `{one_line(step.partition('=')[0], 40)}`"
    if "/opt/conda" in read_agent_text(start):
        return f"its {start.name} names /opt/conda"
    return None


def _read_yaml(source: Path) -> dict[Any, Any]:
    import yaml

    try:
        content = yaml.safe_load(read_agent_text(source))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # Not str(error), which quotes the line, and with it any key that was pasted there.
        mark = getattr(error, "problem_mark", None)
        place = str(source)
        if mark:
            place += f", line {mark.line + 1},"
        raise MleBenchError(
            f"{place} is not valid YAML: {getattr(error, 'problem', 'it cannot be read')}. "
            f"{_WAY_OUT}"
        ) from None
    if not isinstance(content, dict):
        return {}
    return content


def _choose(names: list[str], folder: Path, variant: str) -> str:
    """Pick the agent's entry. Ids are `NAME` or `NAME/VARIANT`, with any NAME."""
    names = [name for name in names if "default" not in name or name == folder.name] or names
    if variant:
        matches = [name for name in names if name.rpartition("/")[2] == variant]
        wanted = f"{folder.name}/{variant}"
    else:
        matches = [name for name in names if "/" not in name] or names
        wanted = folder.name
    if wanted in matches:
        return wanted
    if len(matches) == 1:
        return matches[0]
    choices = {name.rpartition("/")[2] for name in names}
    if variant:
        raise unknown(f"variant in {folder / CONFIG}", variant, choices)
    raise MleBenchError(
        f"{folder / CONFIG} declares several agents: {', '.join(sorted(choices))}. "
        f"Name one, as in {folder / min(choices)}."
    )


def _within(folder: Path, path: str) -> str:
    """Find a path that starts at the original's `agents/`. The folder may have been renamed."""
    parts = PurePosixPath(path).parts
    endings = ["/".join(parts[count:]) for count in (*range(1, len(parts)), 0)]
    return next((ending for ending in endings if (folder / ending).is_file()), endings[0])
