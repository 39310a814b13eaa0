"""An image where one can be had, and otherwise a host environment."""

import os
from collections.abc import Collection
from pathlib import Path

import msgspec

from pytest_mlebench.records.environment import Environment
from pytest_mlebench.runtimes.builds.docker_build import inspect
from pytest_mlebench.runtimes.builds.images import (
    BASE_VARIABLE,
    FROM_VARIABLE,
    ORIGINAL_BASE,
    ImageBuilder,
    NoBaseImageError,
)
from pytest_mlebench.runtimes.builds.needs import Needs
from pytest_mlebench.runtimes.builds.venvs import built_venvs, describe_venvs, venv_environment
from pytest_mlebench.runtimes.docker_engine import DockerRuntime, explained
from pytest_mlebench.runtimes.protocol import Runtime
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.text import Say


def build_environment(
    needs: Needs,
    runtime: Runtime,
    hidden: Collection[Path],
    say: Say,
    earlier: Environment | None = None,
) -> tuple[Environment, str | None]:
    """The environment, and an image's working folder. `earlier` is used where it still exists."""
    if earlier and earlier.build:
        venvs = built_venvs(needs, earlier.build)
        if venvs:
            return runtime.host_environment(describe_venvs(needs, *venvs, hidden)), None
    if earlier and earlier.image and runtime.has_image(earlier.image):
        found = runtime.image_environment(earlier.image, say)
        return msgspec.structs.replace(found, variables=earlier.variables | found.variables), None
    try:
        image, workdir = _image(needs, runtime, say)
    except NoBaseImageError as reason:
        if needs.image:  # then it must hold the requirements already
            environment = runtime.image_environment(needs.image, say)
            say(f"{needs.image} runs as it is, since {reason}")
            return environment, None
        if needs.why_an_image or not runtime.runs_host_environments:
            message = (
                f"the agent {needs.agent} needs an image, but {reason}. Give Docker an image named "
                f"{ORIGINAL_BASE}, set {BASE_VARIABLE} to another or {FROM_VARIABLE} to a mirror, "
                "or pass a finished one as --mle-image."
            )
            if needs.why_an_image:
                message += f" No host environment will do, since {needs.why_an_image}."
            raise MleBenchError(message) from None
        instead = ""
        if needs.dockerfile:
            instead = ", in place of its Dockerfile"
        say(f"{needs.agent} runs in a host environment{instead}, since {reason}")
        built = venv_environment(needs, hidden, say)
        return runtime.host_environment(built), None
    return runtime.image_environment(image, say), workdir


def _image(needs: Needs, runtime: Runtime, say: Say) -> tuple[str, str | None]:
    if not runtime.runs_images:
        raise NoBaseImageError(f"the runtime {runtime.name} runs no images")
    image = needs.image or ""
    if runtime.opens_image_files and ("://" in image or os.path.exists(os.path.expanduser(image))):
        raise NoBaseImageError("it is not an image of Docker's")
    engine = DockerRuntime()  # It builds the image, whichever runtime then runs it.
    try:
        engine.api.ping()
    except Exception:  # the client raises its own errors, and those of its transports
        raise NoBaseImageError("no Docker engine answers to build one") from None
    with explained(f"build the image of {needs.agent}"):
        image = ImageBuilder(engine.api, needs, say).agent_image()
        found = inspect(engine.api, image) or {}
    return image, found.get("Config", {}).get("WorkingDir")
