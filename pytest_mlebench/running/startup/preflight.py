"""Before any attempt starts, find what would fail them all."""

import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec

from pytest_mlebench.agents import launcher
from pytest_mlebench.agents.definition import Agent, variable_for
from pytest_mlebench.agents.freezing import list_agent_files
from pytest_mlebench.models.checks import ModelPlan, plan_models
from pytest_mlebench.models.providers import API_BY_VARIABLE, providers_from_environment
from pytest_mlebench.records.environment import Environment
from pytest_mlebench.records.folder import RunFolder
from pytest_mlebench.records.job import AgentLaunch, Endpoint
from pytest_mlebench.records.run import GatePolicy
from pytest_mlebench.running.startup.addresses import through_the_gate
from pytest_mlebench.running.startup.replay import replayed_models
from pytest_mlebench.runtimes.builds.needs import LIBRARIES_VARIABLE, Needs
from pytest_mlebench.runtimes.host_environment import describe_host_environment
from pytest_mlebench.runtimes.libraries import DEEP_LEARNING, libraries_in_image
from pytest_mlebench.runtimes.protocol import Runtime
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.masking import MIN_SECRET_BYTES
from pytest_mlebench.support.text import Say

_SECRET_KEY = re.compile(r"(^|[._-])(api[_-]?key|token|secret|password)$", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"(?=.*\d)[\w+=-]{20,}")


def plan_launch(
    agent: Agent,
    frozen_folder: Path,
    environ: Mapping[str, str],
    *,
    endpoints: Sequence[Endpoint] = (),
    policy: GatePolicy | None = None,
    replay: RunFolder | None = None,
) -> AgentLaunch:
    """How to start the agent. Its secrets must be set, and its models must answer."""
    referenced = launcher.referenced_secrets(agent)
    declared = list(dict.fromkeys([*agent.settings.secrets, *referenced]))
    keys = [endpoint.key_variable for endpoint in endpoints if endpoint.key_variable]
    _refuse_plain_secrets(agent, [*declared, *keys, *API_BY_VARIABLE], environ)
    secrets = [name for name in declared if name not in API_BY_VARIABLE]
    missing = [name for name in secrets if not environ.get(name)]
    if missing:
        raise MleBenchError(
            f"the agent {agent.name} needs {', '.join(missing)}. Export each and run again."
        )
    for name in secrets:
        if len(environ[name].strip()) < MIN_SECRET_BYTES:
            raise MleBenchError(
                f"{name} has fewer than {MIN_SECRET_BYTES} characters, so it cannot be masked in "
                "logs without blotting out ordinary text. Use a longer secret. If it is no secret, "
                f"write its value into the settings of {agent.name}."
            )
    asked = [API_BY_VARIABLE[name] for name in declared if name not in secrets]
    if replay:
        models = replayed_models(replay, agent, asked)
    else:
        models = _plan_models(agent, asked, environ, endpoints, policy)
        _refuse_providers_keys(agent, secrets, models, environ, endpoints)
    agent = through_the_gate(agent, models.apis, environ)
    launch = AgentLaunch(
        folder=str(frozen_folder),
        start=agent.settings.start,
        command_line=agent.command_line,
        variables=agent.variables | _model_variables(agent, models),
        secrets={name: name for name in secrets},
        providers=models.apis,
        endpoints=tuple(endpoints),
        models=models.declared,
        step_limit=agent.step_limit,
        continues=agent.settings.continues and not (replay or agent.on_host),
        finishes_when_stopped=agent.finishes_when_stopped,
    )
    if not launcher.referenced_secrets(agent) and not agent.is_original:
        return launch
    folder = str(launcher.with_launcher(agent, frozen_folder))
    return msgspec.structs.replace(launch, folder=folder, start=launcher.LAUNCHER, command_line=())


def _refuse_providers_keys(
    agent: Agent,
    secrets: Sequence[str],
    models: ModelPlan,
    environ: Mapping[str, str],
    endpoints: Sequence[Endpoint],
) -> None:
    for provider in providers_from_environment(models.apis, environ, endpoints):
        if provider.key_variable in secrets:
            raise MleBenchError(
                f"{provider.key_variable} is the key of {provider}, so it stays on the host. "
                f"Take it out of the secrets of {agent.name}, which reaches that server with "
                f"{provider.api.url_variable} and {provider.api.key_variables[0]}."
            )


def _plan_models(
    agent: Agent,
    asked: Sequence[str],
    environ: Mapping[str, str],
    endpoints: Sequence[Endpoint],
    policy: GatePolicy | None,
) -> ModelPlan:
    return plan_models(
        agent.models.values(),
        asked,
        environ,
        endpoints=endpoints,
        policy=policy,
        only_api=agent.settings.api,
        only_route=agent.settings.route,
        tools=agent.settings.tools,
        effort=agent.arguments.get("effort", ""),
    )


def _model_variables(agent: Agent, plan: ModelPlan) -> dict[str, str]:
    """A built-in agent sends a name as it gets it, so it gets the spelling that has answered."""
    best = {model.name: model for model in reversed(plan.declared)}
    variables = {}
    for key, name in agent.models.items():
        variables[variable_for("API", key)] = best[name].api
        if agent.is_built_in:
            variables[variable_for("ROUTE", key)] = best[name].proven_route or ""
            variables[variable_for("ARG", key)] = best[name].served_as
    return variables


def _refuse_plain_secrets(agent: Agent, names: Sequence[str], environ: Mapping[str, str]) -> None:
    """Arguments and variables are recorded, so they may only refer to a secret."""
    known = {
        name: environ[name]
        for name in names
        if len(environ.get(name, "")) >= MIN_SECRET_BYTES and not name.endswith("_URL")
    }
    for key, value in (agent.arguments | agent.variables).items():
        name = next((name for name, secret in known.items() if secret in value), None)
        if name or (_SECRET_KEY.search(key) and _SECRET_VALUE.fullmatch(value)):
            name = name or "NAME"
            raise MleBenchError(
                f"the agent's setting {key} holds a secret, and settings are recorded with the "
                f"run. Export it as {name}, and write '${{{{ secrets.{name} }}}}' in its place."
            )


def needs_image(agent: Agent, image: str | None) -> bool:
    return bool(image or agent.settings.image or agent.why_its_dockerfile_is_needed)


def ready_environment(
    agent: Agent,
    runtime: Runtime,
    *,
    image: str | None,
    hidden: Collection[Path],
    say: Say,
    uses_gpus: bool | None = None,
    needs_deep_learning: bool = False,
    earlier: Environment | None = None,
) -> Environment:
    """Build or find what the agent runs in. `image`, the user's choice, replaces its own.

    With `uses_gpus` or `needs_deep_learning`, a build installs the full libraries. With the
    second, pytest's own Python must have some. `uses_gpus` is by default whether this host has a
    GPU. `earlier` is a build to use again in place of a new one, if it still exists.
    """
    settings = agent.settings
    if uses_gpus is None:
        uses_gpus = os.path.exists("/dev/nvidiactl")
    needs_build = settings.requirements is not None or agent.is_original
    if needs_build or (settings.dockerfile and not image):
        environment = _built_environment(
            agent, runtime, image, hidden, say, uses_gpus or needs_deep_learning, earlier
        )
    elif image or settings.image:
        environment = runtime.image_environment(image or settings.image or "", say)
    else:
        environment = describe_host_environment(Path(sys.executable), hidden)
        if needs_deep_learning:
            _require_deep_learning(agent, environment)
        environment = runtime.host_environment(environment)
    if not environment.image_digest:
        return environment
    return msgspec.structs.replace(environment, libraries=libraries_in_image(environment, runtime))


def _require_deep_learning(agent: Agent, environment: Environment) -> None:
    is_meant = os.environ.get(LIBRARIES_VARIABLE) == "host"
    if not is_meant and DEEP_LEARNING.isdisjoint(environment.libraries or ()):
        raise MleBenchError(
            f"the agent {agent.name} would run in pytest's own Python, which has no PyTorch, "
            "TensorFlow or JAX. Most of MLE-bench needs one. Add `requirements = []` to its "
            "agent.toml for the full ML libraries, or install one of them here. If this Python "
            f"is meant as it is, set {LIBRARIES_VARIABLE}=host."
        )


def _built_environment(
    agent: Agent,
    runtime: Runtime,
    image: str | None,
    hidden: Collection[Path],
    say: Say,
    needs_deep_learning: bool,
    earlier: Environment | None,
) -> Environment:
    from pytest_mlebench.runtimes.builds.choice import build_environment

    settings, dockerfile = agent.settings, None
    if not image:
        image, dockerfile = settings.image, settings.dockerfile
    folder = list_agent_files(agent.folder, hidden).freeze()
    requirements = settings.requirements
    why_an_image = dockerfile and agent.why_its_dockerfile_is_needed
    if dockerfile and not why_an_image:
        requirements = ()
        if (folder / "requirements.txt").is_file():
            requirements = "requirements.txt"
    needs = Needs(
        agent=agent.name,
        folder=folder,
        image=image,
        dockerfile=dockerfile,
        requirements=requirements,
        without_dependencies=settings.requirements_without_dependencies,
        own_python=settings.own_python,
        why_an_image=why_an_image,
        needs_deep_learning=needs_deep_learning,
    )
    environment, workdir = build_environment(needs, runtime, hidden, say, earlier)
    if not (workdir and agent.is_original):
        return environment
    variables = environment.variables | {launcher.WORKDIR_VARIABLE: workdir}
    return msgspec.structs.replace(environment, variables=variables)
