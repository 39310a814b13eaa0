"""An agent: a folder with `start.sh` and, optionally, `agent.toml` or `config.yaml`."""

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from pathlib import Path

from pytest_mlebench.agents import original
from pytest_mlebench.agents.settings import VARIABLE_NAME, AgentSettings, Scalar, read_settings
from pytest_mlebench.support.errors import MleBenchError, unknown

BUILT_IN_DIR = Path(__file__).resolve().with_name("builtin")
ENTRY_POINT_GROUP = "pytest_mlebench.agents"
# For built-in agents, by API. Each has a known price, and no shutdown date in its maker's SDK.
DEFAULT_MODELS = {"openai": "gpt-6.1-sol", "anthropic": "claude-sonnet-5-5"}
_TOML = "agent.toml"
_CALL_OF_TIMEOUT = re.compile(rb"(?m)^[^#\n]*(?<![\w-])timeout [^\n]*TIME_LIMIT")


@dataclass(frozen=True)
class Agent:
    name: str
    folder: Path
    settings: AgentSettings
    arguments: dict[str, str]  # the defaults, overridden by the user's
    is_original: bool = False  # written for openai/mle-bench
    given_arguments: dict[str, str] = field(default_factory=dict)  # the user's alone
    copied_from: Path | None = None
    on_host: bool = False  # the user's own code acts, and this one only lends its environment

    def copied_to(self, folder: Path) -> "Agent":
        return replace(self, folder=folder, copied_from=self.copied_from or self.folder)

    def refuse_undeclared_arguments(self) -> None:
        """Catch a mistyped argument, where an `agent.toml` declares any."""
        declared = set(self.settings.arguments)
        if self.is_original or not declared:
            return
        if self.settings.model_arguments != AgentSettings().model_arguments:
            declared.update(self.settings.model_arguments)
        for key in self.given_arguments:
            if key not in declared:
                hint = f"Or declare it under [arguments] in {_TOML}."
                raise unknown(f"argument of {self.name}", key, declared, hint=hint)

    @property
    def is_built_in(self) -> bool:
        return (self.copied_from or self.folder).parent == BUILT_IN_DIR

    @property
    def may_run_unisolated(self) -> bool:
        return self.settings.offline and self.is_built_in

    @property
    def why_its_dockerfile_is_needed(self) -> str | None:
        """None if a host environment will do."""
        dockerfile = self.settings.dockerfile
        if not dockerfile:
            return None
        if not self.is_original:
            return "it has a Dockerfile"
        start = self.folder / self.settings.start
        return original.why_only_an_image_will_do(self.folder / dockerfile, start)

    @property
    def step_limit(self) -> int:
        if self.is_built_in and self.arguments.get("steps"):
            return int(self.arguments["steps"])
        return self.settings.step_limit

    @property
    def models(self) -> dict[str, str]:
        """All that it calls, by the argument that names each, or else as `models_1` and so on."""
        keys = self.settings.model_arguments
        fixed = {f"models_{n}": model for n, model in enumerate(self.settings.models, 1)}
        return {key: self.arguments[key] for key in keys if self.arguments.get(key)} | fixed

    @property
    def runs_until_stopped(self) -> bool:
        """Whether only the time limit or a budget ends it."""
        return self.is_built_in and self.arguments.get("resume") == "true"

    @property
    def finishes_when_stopped(self) -> bool:
        """Whether its script counts on going on after its search, as the original lets it."""
        if self.is_original:
            return True
        with (self.folder / self.settings.start).open("rb") as script:
            return bool(_CALL_OF_TIMEOUT.search(script.read(1 << 20)))

    @property
    def command_line(self) -> tuple[str, ...]:
        if self.settings.argument_style == "environment":
            return ()
        if self.settings.argument_style == "key=value":
            return tuple(f"{key}={value}" for key, value in self.arguments.items())
        return tuple(word for key, value in self.arguments.items() for word in (f"--{key}", value))

    @property
    def variables(self) -> dict[str, str]:
        """Its own environment, and each argument as MLE_ARG_<KEY>."""
        variables = _as_text(self.settings.environment)
        for key, value in self.arguments.items():
            variables[variable_for("ARG", key)] = value
            if self.settings.argument_style == "environment" and VARIABLE_NAME.fullmatch(key):
                variables[key] = value
        return variables


def variable_for(kind: str, key: str) -> str:
    return f"MLE_{kind}_{re.sub(r'[^A-Z0-9]', '_', key.upper())}"


def installed_agents() -> list[str]:
    """The names that packages have registered, this one included."""
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def load_agent(reference: str, arguments: Mapping[str, str], *, base_dir: Path) -> Agent:
    """`reference` is an installed agent's name or a folder, with an optional `/variant`."""
    name, folder, variant = _find(reference, base_dir)
    source, settings = folder / _TOML, None
    if not source.exists() and (folder / original.CONFIG).exists():
        settings = original.read_original_settings(folder, variant)
    is_original = settings is not None
    if is_original:
        source = folder / original.CONFIG
    settings = settings or read_settings(source, variant)
    if settings.privileged:
        raise MleBenchError(
            f"{source} asks for a privileged container, from which the agent could read the "
            "answers. Remove `privileged`."
        )
    _check_files(settings, source)
    if variant:
        name = f"{name}/{variant}"
    defaults = dict(settings.arguments)
    if folder.parent == BUILT_IN_DIR:
        if defaults.get("model") == "":
            defaults["model"] = DEFAULT_MODELS[settings.api or "openai"]
        _check_arguments(name, defaults, arguments)
    merged = _as_text(defaults) | dict(arguments)
    return Agent(name, folder, settings, merged, is_original, dict(arguments))


def host_agent() -> Agent:
    """Stands in for an agent that drives a sandbox from outside."""
    return Agent("sandbox", BUILT_IN_DIR.with_name("on_host"), AgentSettings(), {}, on_host=True)


def _find(reference: str, base_dir: Path) -> tuple[str, Path, str]:
    """The agent's name, folder and variant."""
    name, _, variant = reference.partition("/")
    folder = _installed_folder(name)
    if folder:
        return name, folder, variant
    path = (base_dir / Path(reference).expanduser()).resolve()
    if path.is_dir():
        return path.name, path, ""
    if path.is_file():
        raise MleBenchError(f"{reference} is a file. Name the agent's folder: {path.parent}")
    is_configured = any((path.parent / file).is_file() for file in (_TOML, original.CONFIG))
    if is_configured and "/" in reference:
        return path.parent.name, path.parent, path.name
    nearby = [str(Path(reference).with_name(p.parent.name)) for p in path.parent.glob("*/start.sh")]
    hint = "An agent is an installed name or a folder with a start.sh."
    raise unknown("agent", reference, {*installed_agents(), *nearby}, hint=hint)


def _installed_folder(name: str) -> Path | None:
    """An entry point names the agent's folder as a package. The agent's code is not imported."""
    packages = sorted({point.value for point in entry_points(group=ENTRY_POINT_GROUP, name=name)})
    if not packages:
        return None
    if len(packages) > 1:
        raise MleBenchError(
            f"{' and '.join(packages)} are both installed as the agent {name}. Uninstall one."
        )
    problem = f"the agent {name} is installed as {packages[0]!r}, which"
    try:
        spec = importlib.util.find_spec(packages[0])
    except Exception as error:  # finding a package runs the code of the packages above it
        raise MleBenchError(f"{problem} cannot be loaded: {error!r}. Install it again.") from None
    if not spec or not spec.submodule_search_locations:
        raise MleBenchError(
            f"{problem} is not a folder. An entry point of {ENTRY_POINT_GROUP} names the folder "
            'that holds start.sh, as in "my_package.my_agent".'
        )
    return Path(next(iter(spec.submodule_search_locations))).resolve()


def _check_files(settings: AgentSettings, source: Path) -> None:
    folder = source.parent
    for key in ("start", "dockerfile", "requirements"):
        name = getattr(settings, key)
        if not isinstance(name, str):
            continue
        path = folder / name
        if not path.is_file() or not path.resolve().is_relative_to(folder) or name[0] == "/":
            fix = f"Add it, or correct `{key}` in {source}."
            if name == "start.sh":
                fix = "An agent is a folder with that script."
            raise MleBenchError(f"{folder} has no {name} of its own. {fix}")


def _check_arguments(name: str, defaults: Mapping[str, Scalar], given: Mapping[str, str]) -> None:
    """A built-in agent's keys are all known, so a slip is caught before it costs a day."""
    for key, value in given.items():
        if not defaults:
            raise unknown(f"argument of {name}", key, defaults, hint="It has none.")
        if key not in defaults:
            raise unknown(f"argument of {name}", key, defaults)
        default = defaults[key]
        if isinstance(default, bool):
            wanted, is_fit = "true or false", re.fullmatch(r"true|false", value)
        elif isinstance(default, int):
            wanted, is_fit = "a positive whole number", re.fullmatch(r"0*[1-9][0-9]{0,11}", value)
        elif isinstance(default, float):
            wanted, is_fit = "a number such as 0.5", re.fullmatch(r"[0-9]*\.?[0-9]+", value)
        elif default:
            wanted, is_fit = "a name", re.fullmatch(r"\S.*", value)
        else:
            wanted, is_fit = "a name", re.fullmatch(r".*", value)
        if not is_fit:
            raise MleBenchError(f"the argument {key} of {name} must be {wanted}, not {value!r}.")


def _as_text(values: Mapping[str, Scalar]) -> dict[str, str]:
    texts = {}
    for key, value in values.items():
        texts[key] = str(value)
        if isinstance(value, bool):
            texts[key] = texts[key].lower()
    return texts
