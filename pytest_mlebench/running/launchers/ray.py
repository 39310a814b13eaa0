"""Run supervisors on a Ray cluster, which places them, watches them and grows to fit them."""

import contextlib
import logging
import os
import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pytest_mlebench.attempts.hardware.host import Host
from pytest_mlebench.records.job import Job
from pytest_mlebench.records.run import Conditions
from pytest_mlebench.running.launchers.protocol import Launcher, await_end, parse_max_jobs
from pytest_mlebench.running.remote.survey import Machine
from pytest_mlebench.runtimes.registry import load_runtime
from pytest_mlebench.support.errors import MleBenchError, missing_extra, unknown
from pytest_mlebench.support.signals import handled_by
from pytest_mlebench.support.text import one_line
from pytest_mlebench.support.units import format_duration

_NAMESPACE = "pytest-mlebench"
_SETTINGS = ("address", "max-jobs")
_LISTING_SEC = 0.5
_HEAD_AWAY_SEC = 30  # A try to connect blocks for as long.
_ANSWER_SEC = 300
_NEW_NODE_SEC = 900
_NODE_LABEL = "ray.io/node-id"


class RayLauncher(Launcher):
    """Each attempt is a detached actor with the job's name, so any pytest can find it.

    It owns the last listing of the actors, and what it has learnt of the nodes: which hold a
    competition's data, and which cannot run an attempt.
    """

    shares_disk = False

    def __init__(self, settings: Mapping[str, str]) -> None:
        for key in settings.keys() - {*_SETTINGS}:
            raise unknown("setting of the ray launcher", key, _SETTINGS)
        self.max_jobs = parse_max_jobs(settings.get("max-jobs"))
        # Unlike no address at all, "auto" never starts a cluster.
        self._address = settings.get("address") or os.environ.get("RAY_ADDRESS") or "auto"
        self.notices = []
        self._connection: Any = None
        self._lock = threading.RLock()
        self._names: set[str] = set()
        self._list_at = 0.0
        self._unplaced: dict[Any, Job] = {}  # By the reply that will say where it runs.
        self._node_of: dict[str, str] = {}  # Where its last try ran, by a job's name.
        self._holders: dict[str, set[str]] = {}  # The nodes with its data, by competition.
        self._unfit: set[str] = set()

    def has_gpus(self) -> bool:
        return any(node["Resources"].get("GPU") for node in self._working_nodes())

    def machines(self, survey: Callable[[], Machine], *, with_gpus: bool) -> list[Machine]:
        """A node whose survey fails is left out of the run, which fails if none is left."""
        ray = self._ray()
        task = ray.remote(num_cpus=0, max_retries=0)(_call)
        nodes = [n for n in self._working_nodes() if not with_gpus or n["Resources"].get("GPU")]
        if not nodes:
            return [self._ask_a_new_node(task, survey, with_gpus=with_gpus)]
        replies = [
            task.options(label_selector={_NODE_LABEL: node["NodeID"]}).remote(survey)
            for node in nodes
        ]
        answers, problems = [], []
        for node, reply in zip(nodes, replies, strict=True):
            try:
                answers.append(_as_declared(ray.get(reply, timeout=_ANSWER_SEC), node))
            except Exception as error:  # A node may lack this package, or be going away.
                self._unfit.add(node["NodeID"])
                problems.append(f"{node['NodeManagerAddress']}: {_cause(error)}")
        if not answers:
            raise MleBenchError("\n  ".join(["no Ray node can run an attempt.", *problems[:5]]))
        self.notices = [f"a Ray node is left out. {problem}" for problem in problems]
        return answers

    def check(self, conditions: Conditions, time_limit_sec: float) -> None:
        if not load_runtime(conditions.runtime).isolates:
            raise MleBenchError(
                f"the runtime {conditions.runtime} isolates nothing, and a Ray node holds answers "
                "and keys. Leave out --mle-runtime."
            )

    def start(self, job: Job) -> None:
        from pytest_mlebench.running.launchers.ray_actor import AttemptActor

        with self._lock, self._explained():
            options = {**self._resources(job), **self._placement(job)}
            kind = self._ray().remote(AttemptActor)
            actor = kind.options(name=job.name, lifetime="detached", **options).remote(
                self.command(job)[1:], self.variables(job)
            )
            self._names.add(job.name)
            self._unplaced[actor.placement.remote(job.setup.conditions.runtime)] = job

    def is_running(self, job: Job) -> bool:
        with self._lock:
            if self._connection is None:
                self._ray()  # A cluster that was never reached is an error, not an absence.
            if time.monotonic() >= self._list_at:
                try:
                    with self._explained():
                        self._names = set(self._ray().util.list_named_actors())
                        self._learn_placements()
                    self._list_at = time.monotonic() + _LISTING_SEC
                except MleBenchError:
                    # While the head is away its actors go on, so we assume that nothing changes.
                    self._list_at = time.monotonic() + _HEAD_AWAY_SEC
            return job.name in self._names

    def end(self, jobs: Sequence[Job], *, patience_sec: float) -> None:
        ray = self._ray()
        survivors = await_end(jobs, self.is_running, patience_sec)
        with self._explained():
            for job in survivors:
                with contextlib.suppress(ValueError):  # It has just ended.
                    ray.kill(ray.get_actor(job.name))
        await_end(survivors, self.is_running, 5)

    def _ask_a_new_node(
        self, task: Any, survey: Callable[[], Machine], *, with_gpus: bool
    ) -> Machine:
        """A task that no node can take makes the autoscaler start one."""
        ray = self._ray()
        reply = task.options(num_cpus=1, num_gpus=int(with_gpus)).remote(survey)
        try:
            answer: Machine = ray.get(reply, timeout=_NEW_NODE_SEC)
        except Exception as error:
            ray.cancel(reply)
            raise MleBenchError(
                "the Ray cluster has no node for an attempt, and gave none that works within "
                f"{format_duration(_NEW_NODE_SEC)}: {_cause(error)}"
            ) from None
        nodes = self._working_nodes()
        return _as_declared(answer, max(nodes, key=lambda node: node["Resources"].get("GPU", 0)))

    def _resources(self, job: Job) -> dict[str, float]:
        conditions = job.setup.conditions
        resources = {"num_cpus": conditions.cpus or 1, "num_gpus": job.setup.gpu_fraction}
        if conditions.memory_bytes:
            resources["memory"] = conditions.memory_bytes
        return resources

    def _placement(self, job: Job) -> dict[str, Any]:
        """Keep off the nodes that would fail it, or else prefer one that has its data."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = {node["NodeID"] for node in self._working_nodes()}
        shunned = set(self._unfit)
        if job.earlier_faults and job.earlier_faults[-1].cause == "gpu":
            shunned.add(self._node_of.get(job.name, ""))
        shunned &= nodes
        if shunned and shunned != nodes:
            return {"label_selector": {_NODE_LABEL: f"!in({','.join(shunned)})"}}
        name = job.planned.competition_id
        candidates = self._holders.get(name, set()) & nodes or nodes
        if not candidates:
            return {}
        # By a hash, so that every seed picks the same node, and so does a later run.
        preferred = max(candidates, key=lambda node: zlib.crc32(f"{name}{node}".encode()))
        strategy = NodeAffinitySchedulingStrategy(preferred, soft=True, _spill_on_unavailable=True)
        return {"scheduling_strategy": strategy}

    def _learn_placements(self) -> None:
        if not self._unplaced:
            return
        ray, replies = self._ray(), list(self._unplaced)
        for reply in ray.wait(replies, num_returns=len(replies), timeout=0)[0]:
            job = self._unplaced.pop(reply)
            try:
                node_id, problem = ray.get(reply)
            except ray.exceptions.RayError:  # It was killed first.
                continue
            self._node_of[job.name] = node_id
            if problem:
                self._unfit.add(node_id)
            else:
                self._holders.setdefault(job.planned.competition_id, set()).add(node_id)

    def _working_nodes(self) -> list[dict[str, Any]]:
        """A head that is kept free of work has no CPUs."""
        ray = self._ray()
        with self._explained():
            return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]

    def _ray(self) -> Any:
        """The library, connected. That waits for the first need, since reading options is none."""
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        # Otherwise any call starts a cluster on this machine once the connection is lost.
        os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
        try:
            import ray
        except ImportError:
            raise missing_extra("--mle-launcher=ray", "ray") from None
        with self._lock, self._explained():
            is_lost = self._connection is not None and not ray.is_initialized()
            if is_lost:
                self._unplaced.clear()  # Their replies went with the connection.
                ray.shutdown()
            if is_lost or self._connection is None:
                try:
                    self._connect(ray)
                except ConnectionAbortedError as error:
                    # A new head's first process for a client sometimes dies as it starts.
                    if "Starting Ray client server failed" not in str(error):
                        raise
                    ray.shutdown()
                    self._connect(ray)
        return ray

    def _connect(self, ray: Any) -> None:
        # Ray puts in a handler that exits at once, which would leave the attempts running.
        with handled_by({signal.SIGTERM: signal.getsignal(signal.SIGTERM)}):
            self._connection = ray.init(
                self._address,
                namespace=_NAMESPACE,
                ignore_reinit_error=True,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MleBenchError:
            raise
        except Exception as error:  # Ray raises its own errors, gRPC's and built-in ones.
            cause = one_line(str(error)[-400:], 400).rstrip(".")
            raise MleBenchError(
                f"the Ray cluster at {self._address} fails: {cause}. Name a running one, as in "
                "--mle-launcher=ray,address=ray://head:10001. A ray:// address takes the port "
                "for clients, which is not the one that nodes join."
            ) from None


def _call(survey: Callable[[], Machine]) -> Machine:
    return survey()


def _cause(error: Exception) -> str:
    """What a task raised, without the traceback that Ray wraps it in."""
    return str(getattr(error, "cause", None) or error)[-1000:]


def _as_declared(machine: Machine, node: Mapping[str, Any]) -> Machine:
    """Ray hands out no more than a node has declared, whatever the node has."""
    declared = node["Resources"]
    host = Host(
        cpus=int(declared["CPU"]),
        memory_bytes=min(machine.host.memory_bytes, int(declared.get("memory", 0))),
    )
    return machine._replace(host=host, gpus=machine.gpus[: int(declared.get("GPU", 0))])
