"""Runs an image in Apptainer, as on clusters that have no Docker."""

import csv
import hashlib
import io
import os
import shutil
import subprocess
from pathlib import Path

from pytest_mlebench.records.environment import Environment, Mount
from pytest_mlebench.runtimes.portable_python import portable_python
from pytest_mlebench.runtimes.process import ChildContainer
from pytest_mlebench.runtimes.protocol import Container, ContainerSpec, Runtime
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.files import built_once, cache_dir, file_digest
from pytest_mlebench.support.text import Say

# Apptainer's own needs. APPTAINER_BIND and APPTAINERENV_* would open the container to the host.
_HOST_VARIABLES = ("PATH", "HOME", "USER", "LD_LIBRARY_PATH", "APPTAINER_TMPDIR")
_CONTAINED = (
    *("--containall", "--cleanenv", "--no-home", "--no-init", "--no-eval", "--pwd", "/"),
    # Sites often bind their shared file systems, where the answers lie, into every container.
    *("--no-mount", "bind-paths,hostfs,cwd,home,tmp"),
)
_COPY_OUT = "cp -a /home /.out/ 2>/dev/null; cp -L /etc/passwd /etc/group /.out/; true"


class ApptainerRuntime(Runtime):
    name = "apptainer"
    isolates = True
    runs_host_environments = False
    runs_images = True
    opens_image_files = True
    hides_other_gpus = False  # --nv binds them all; CUDA_VISIBLE_DEVICES and Slurm narrow that

    def check(self) -> None:
        _program()
        if os.geteuid() == 0:
            raise MleBenchError(
                "Apptainer runs a container as the user who starts it, and the agent must not be "
                "root. Run pytest as an ordinary user."
            )

    def describe(self) -> str:
        return subprocess.check_output([_program(), "--version"], text=True).strip()

    def host_environment(self, environment: Environment) -> Environment:
        raise MleBenchError(
            "Apptainer needs an image. Pass --mle-image with a .sif file, a folder or a Docker "
            "image, or use --mle-runtime=bubblewrap."
        )

    def image_environment(self, image: str, say: Say) -> Environment:
        path = Path(image).expanduser().absolute()
        if not path.exists():
            path = _converted(image, say)
        digest = _digest(path)
        files = built_once(cache_dir() / "images" / digest, lambda draft: _copy_out(path, draft))
        mount, python = portable_python()
        return Environment(
            python=python,
            image=str(path),
            image_digest=f"sha256:{digest}",
            image_files=str(files),
            mounts=(mount,),
        )

    def start(self, spec: ContainerSpec) -> Container:
        return ChildContainer([_program(), *exec_arguments(spec)], _variables())


def exec_arguments(spec: ContainerSpec) -> list[str]:
    arguments = ["exec", *_CONTAINED]
    if not spec.open_network:
        arguments += ["--net", "--network", "none"]
    if spec.gpus:
        arguments.append("--nv")
    for layer in spec.layers():
        if isinstance(layer, Mount):  # an image has no masks
            arguments += ["--mount", _mount_option(layer)]
    return [*arguments, str(spec.environment.image), *spec.command]


def _mount_option(mount: Mount) -> str:
    """Apptainer reads it as a CSV row, so a path may hold a comma."""
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}"]
    if not mount.writable:
        fields.append("ro")
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(fields)
    return row.getvalue()


def _converted(image: str, say: Say) -> Path:
    """A .sif made once from an address, or from an image of the local Docker engine."""
    if image.endswith(".sif") and "://" not in image:
        raise MleBenchError(f"the image {image} does not exist.")
    source = image
    if "://" not in image:
        source = _in_docker(image) or f"docker://{image}"

    def build(folder: Path) -> None:
        say(f"converting {image} for Apptainer, once")
        _run(f"convert {image}", ["build", str(folder / "image.sif"), source], dict(os.environ))

    name = hashlib.sha256(source.encode()).hexdigest()[:32]
    return built_once(cache_dir() / "sif" / name, build) / "image.sif"


def _in_docker(image: str) -> str | None:
    """By id, so that an image that is built again is converted again."""
    from pytest_mlebench.runtimes.docker_engine import DockerRuntime, explained

    try:
        with explained("find the image"):
            return f"docker-daemon:{DockerRuntime().api.inspect_image(image)['Id']}"
    except MleBenchError:
        return None


def _digest(path: Path) -> str:
    """A file by its content; a folder, which may be vast, by its files' names, sizes and times."""
    if path.is_file():
        return file_digest(path)
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(path):
        subfolders.sort()
        for name in sorted(names):
            status = os.lstat(f"{folder}/{name}")
            relative = os.path.relpath(f"{folder}/{name}", path)
            digest.update(os.fsencode(f"{relative} {status.st_size} {status.st_mtime_ns}\0"))
    return digest.hexdigest()


def _copy_out(image: Path, folder: Path) -> None:
    # No --containall here: the image's own /home must show.
    arguments = ["exec", "--cleanenv", "--no-mount", "bind-paths,hostfs,cwd,home,tmp", "--pwd", "/"]
    arguments += ["--mount", _mount_option(Mount(str(folder), "/.out", writable=True))]
    _run(f"run {image}", [*arguments, str(image), "/bin/sh", "-c", _COPY_OUT], _variables())


def _run(action: str, arguments: list[str], variables: dict[str, str]) -> None:
    done = subprocess.run(
        [_program(), *arguments],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()[-800:]
        raise MleBenchError(f"Apptainer could not {action}: {reason}")


def _program() -> str:
    program = shutil.which("apptainer")
    if program:
        return program
    raise MleBenchError("apptainer is not on the PATH. Install it, or load its module.")


def _variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _HOST_VARIABLES if name in os.environ}
