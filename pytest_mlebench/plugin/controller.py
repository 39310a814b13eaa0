"""The one process that starts, watches, stops and finishes a run, with or without xdist."""

import contextlib
import os
import shlex
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any

import pytest

from pytest_mlebench.catalogue.competition import Competition
from pytest_mlebench.plugin.configs import as_usage_error, read_runs
from pytest_mlebench.plugin.host_agents import host_runs
from pytest_mlebench.plugin.items import is_benchmark_item
from pytest_mlebench.plugin.junit import drop_unnamed_cases
from pytest_mlebench.plugin.ordering import Ordering
from pytest_mlebench.plugin.progress import Progress, Tally
from pytest_mlebench.plugin.result_hook import ResultHook
from pytest_mlebench.plugin.selection import Attempts, Collected, collected_by
from pytest_mlebench.plugin.streaming import Streams
from pytest_mlebench.plugin.waiter import Waiter
from pytest_mlebench.plugin.worker_link import WorkerLink
from pytest_mlebench.running.config import RunConfig
from pytest_mlebench.running.driver import Outcome
from pytest_mlebench.running.interrupts import interruptible, uninterruptible
from pytest_mlebench.running.schedule import Slot
from pytest_mlebench.running.session import Session
from pytest_mlebench.running.started_run import StartedRun
from pytest_mlebench.running.startup.opening import Selection
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.signals import result_of
from pytest_mlebench.support.text import printable

_UNTROUBLED = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class Controller:
    """Adapts pytest's hooks to a `Session`, which it owns with the terminal and the signals.

    The run starts once, when the selection is known, and before any item does. It is finished
    whatever ends pytest, short of SIGKILL; the attempts outlive that, and a resume finds them.
    """

    def __init__(self, config: pytest.Config, runs: Sequence[RunConfig], waiter: Waiter) -> None:
        self._config = config
        self._shared = runs[0]
        self._waiter = waiter
        self._held = contextlib.ExitStack()
        config.add_cleanup(self._held.close)
        self._run = self._held.enter_context(Session(runs, self._say))
        self._links: list[WorkerLink] = []
        self._collected = Collected()
        # While a test runs in this process, pytest points descriptor 1 at its capture.
        self._terminal = os.dup(1)
        self._held.callback(os.close, self._terminal)
        chosen = config.known_args_namespace
        self._schedules = getattr(chosen, "dist", "") == "no" and not chosen.distload
        self._ordering = Ordering(config, self._run)
        self._has_opened = False
        self._progress: Progress | None = None
        self._result_hook: ResultHook | None = None
        self._on_host: Attempts = {}  # The attempts whose test is the agent.
        # Anything but a benchmark item that fell short. No share of medals makes up for it.
        self._has_other_failure = False
        self._summary: list[str] = []
        self._running = contextlib.ExitStack()  # what works in the background while items run

    def started_runs(self) -> dict[str, StartedRun]:
        return self._run.started_runs

    def await_attempt(self, slot: Slot) -> Outcome:
        outcome = self._run.dispatch(slot)
        if self._result_hook:
            self._result_hook.tell_until(outcome)
        return result_of(outcome)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        with as_usage_error():
            self._run.open()
        on_drain = partial(self._send_no_more_items, session)
        self._held.enter_context(interruptible(self._run, self._say, on_drain))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if not node.gateway.spec.popen:
            raise pytest.UsageError("workers must be on this host. Use --mle-shard or --mle-slurm.")
        link = WorkerLink(node, self._run, self._note_collected)
        self._links.append(link)
        node.workerinput["mle_channel"] = link.channel
        node.workerinput["mle_one_at_a_time"] = self._schedules

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, log: Any) -> Any:
        from pytest_mlebench.plugin.scheduler import OneAtATime

        if not self._schedules:
            return None
        return OneAtATime(self._config, log, self._ordering)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        if not self._has_opened:
            if os.isatty(self._terminal):
                os.write(self._terminal, b"\r\x1b[K")  # xdist's status line, which it writes again
            self._open(workers=node.workerinput["workercount"])

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        drop_unnamed_cases(self._config, node)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        is_distributed = self._config.pluginmanager.hasplugin("dsession")
        will_run = not session.testsfailed or self._config.option.continue_on_collection_errors
        try:
            if will_run and not is_distributed:
                self._collected = collected_by(session)
                self._open(workers=1)
                self._ordering.sort(session.items)
            return (yield)
        except KeyboardInterrupt as interruption:
            # pytest and xdist raise subclasses for -x and the like, which end no attempt.
            if type(interruption) is KeyboardInterrupt:
                self._stop_attempts()
            raise
        finally:
            self._running.close()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_verdict = is_benchmark_item(report.nodeid) or report.nodeid in self._on_host
        is_shortfall = report.when == "call" and is_verdict
        self._has_other_failure |= report.failed and not is_shortfall
        if report.when == "teardown" and report.nodeid in self._on_host:
            self._run.note_end(self._on_host[report.nodeid])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_other_failure |= report.failed

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._run.started_runs:
            self._finish(session)
        elif self._is_spare_shard and session.exitstatus in _UNTROUBLED:
            session.exitstatus = self._record_spare_shard()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        yield
        if self._summary:
            terminalreporter.section(f"MLE-bench: {printable(self._run.name)}")
            for line in self._summary:
                terminalreporter.write_line(printable(line))

    def _note_collected(self, collected: Collected) -> None:
        self._collected = collected

    def _open(self, *, workers: int) -> None:
        self._has_opened = True
        attempts, host_agents = self._collected.attempts, self._collected.host_agents
        if not attempts:
            return
        run, slots = self._run, attempts.values()
        self._note_dropped_agents()
        self._on_host = {id_: slot for id_, slot in attempts.items() if slot.arm in host_agents}
        with as_usage_error():
            if host_agents:
                others = []
                if len(self._on_host) < len(attempts):
                    others = list(run.configs.values())
                tests = host_runs(read_runs(self._config, on_host=True)[0], host_agents)
                run.configure([*others, *tests])
            selection = Selection(
                slots=list(slots),
                tier_of=self._tier_of,
                deal=self._collected.deal,
                skips=self._collected.skips,
                xfails=self._collected.xfails,
            )
            run.start(selection, workers=workers)
            if self._config.hook.pytest_mle_result.get_hookimpls():
                self._result_hook = ResultHook(self._config, run.started_runs, attempts, self._say)
                self._config.pluginmanager.register(self._result_hook, "mlebench-result-hook")
            if self._shared.launcher.max_jobs:  # The cluster's queue takes the place of workers.
                self._dispatch_all(list(slots))
        self._waiter.link = self
        self._ordering.learn(attempts)
        if any(started.setup for started in run.started_runs.values()):
            streams = None
            if self._config.getoption("capture", None) == "no":
                streams = Streams(
                    {repr(one): run.started_runs[one.arm].state(one) for one in slots}
                )
            progress = Progress(self._terminal, Tally(run, slots), streams)
            self._progress = progress
            self._running.callback(progress.close)
            self._config.pluginmanager.register(progress, "mlebench-progress")

    def _dispatch_all(self, slots: list[Slot]) -> None:
        self._run.dispatch_all(slots)
        if self._result_hook:
            for slot in slots:
                self._result_hook.follow(slot, self._run.dispatch(slot))

    def _tier_of(self, competition: Competition) -> Any:
        return self._config.hook.pytest_mle_tier(competition=competition, config=self._config)

    def _note_dropped_agents(self) -> None:
        flags = [word.partition("=")[0] for word in self._config.invocation_params.args]
        if flags.count("--mle-agent") > 1:
            self._say("notice: only the last --mle-agent runs. For all, use --mle-sweep=agent=A,B")

    def _finish(self, session: pytest.Session) -> None:
        ok, failed = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED
        ending = self._run.finish(ran_to_its_end=session.exitstatus in (ok, failed))
        if ending.verdicts:
            session.exitstatus = failed
            if all(ending.verdicts) and not self._has_other_failure:
                session.exitstatus = ok
        if not ending.is_summed_up:
            session.exitstatus = session.exitstatus or failed
        self._summary = ending.lines
        if self._result_hook:
            self._summary += self._result_hook.finish()
        if self._run.is_unfinished:
            command = shlex.join(self._resume_command())
            self._summary += ["", "Finished attempts are kept. To run the rest:", f"  {command}"]
        self._ordering.remember_durations()

    def _resume_command(self) -> list[str]:
        words = ["pytest", *self._config.invocation_params.args]
        if self._run.is_decided:
            words = [word for word in words if word != "--mle-stop-early"]
        if self._config.option.maxfail:  # It would stop again at the failure that it kept.
            words.append("--maxfail=0")
        if self._shared.run_dir is None:
            words.append(f"--mle-run-dir={self._run.root}")
        if not self._shared.resume:
            words.append("--mle-resume")
        return words

    @property
    def _is_spare_shard(self) -> bool:
        """A matrix may have more shards than work, which is no error if anything was selected."""
        is_judged = self._shared.fail_under is not None or self._shared.compare_to is not None
        if is_judged and self._run.has_earlier_work:  # Selecting none of it must not pass it.
            return False
        return bool(self._collected.deal)

    def _record_spare_shard(self) -> pytest.ExitCode:
        try:
            self._run.start_without_work(self._collected.deal)
        except (MleBenchError, OSError) as error:
            self._say(str(error))
            return pytest.ExitCode.USAGE_ERROR
        self._say("this shard has no work")
        return pytest.ExitCode.OK

    def _send_no_more_items(self, session: pytest.Session) -> None:
        distributor = self._config.pluginmanager.getplugin("dsession")
        (distributor or session).shouldstop = "Ctrl-C"

    def _stop_attempts(self) -> None:
        with uninterruptible():
            self._running.close()
            for link in self._links:
                link.interrupt()
            self._run.stop()

    def _say(self, message: str) -> None:
        line = f"mle-bench: {printable(message)}"
        if self._progress and self._progress.is_open:
            self._progress.say(line)
            return
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter:
            with contextlib.suppress(OSError):
                reporter.write_line(line)
                reporter.flush()
