"""The dispatcher and admission, with a launcher that starts no process."""

from pathlib import Path

import pytest

from pytest_mlebench import Launcher
from pytest_mlebench.attempts.channel import Channel, Signal
from pytest_mlebench.attempts.state import AttemptState, blank_result
from pytest_mlebench.catalogue.competition import load_competition
from pytest_mlebench.records.store import StoreError
from pytest_mlebench.running.admission.protocol import PATIENCE_VARIABLE, Refusal, Rule, Wait
from pytest_mlebench.running.dispatcher import Dispatcher
from pytest_mlebench.running.driver import Driver, Unfinished
from tests.project import wait_until


class ByHand(Launcher):
    """A job runs until the test finishes it, or loses it."""

    def __init__(self):
        self.started, self.running = [], {}

    def start(self, job):
        self.running[job.planned.seed] = job
        self.started.append(job.planned.seed)

    def is_running(self, job):
        return job.planned.seed in self.running

    def end(self, jobs, *, patience_sec):
        for job in jobs:
            self.running.pop(job.planned.seed, None)

    def finish(self, seed):
        job = wait_until(lambda: self.running.get(seed))
        competition = load_competition(Path(job.competition_dir))
        AttemptState.of(job).channel.send_result(blank_result(job, competition))
        del self.running[seed]

    def lose(self, seed):
        wait_until(lambda: self.running.pop(seed, None))


class Answering(Rule):
    def __init__(self, answers):
        self.answers, self.ended = answers, []

    def check(self, candidate, under_way):
        return self.answers.get(candidate.job.planned.seed)

    def note_end(self, ended, result):
        self.ended.append((ended.job.planned.seed, ended.job.tries, bool(result.fault)))


@pytest.fixture
def launcher():
    return ByHand()


@pytest.fixture
def said():
    return []


@pytest.fixture
def dispatch(make_job, launcher, said):
    dispatchers = []

    def dispatch(count, *rules, at_once=2):
        dispatchers.append(Dispatcher(rules, at_once=at_once, say=said.append))
        return [dispatchers[-1].submit(Driver(make_job(n), launcher)) for n in range(count)]

    yield dispatch
    for dispatcher in dispatchers:
        dispatcher.close()


def test_a_retry_goes_before_the_queue_and_the_rules_hear_of_every_try(dispatch, launcher):
    rule = Answering({})
    outcomes = dispatch(2, rule, at_once=1)
    launcher.lose(0)
    launcher.finish(0)
    launcher.finish(1)
    assert [outcome.result(60).result.retries for outcome in outcomes] == [1, 0]
    assert launcher.started == [0, 0, 1]
    assert rule.ended == [(0, 1, True), (0, 2, False), (1, 1, False)]


@pytest.mark.parametrize(("holds_back", "order"), [(True, [0, 1, 2]), (False, [0, 2, 1])])
def test_a_wait_holds_back_the_others_only_if_it_says_so(
    dispatch, launcher, said, holds_back, order
):
    rule = Answering({1: Wait("for room", holds_back_others=holds_back)})
    outcomes = dispatch(3, rule, at_once=3)
    wait_until(lambda: said or 2 in launcher.started)
    rule.answers.clear()
    for seed in range(3):
        launcher.finish(seed)
    assert all(outcome.result(60).result for outcome in outcomes)
    assert (launcher.started, said) == (order, ["waiting: for room"] * holds_back)


def test_patience_runs_only_while_nothing_is_under_way(dispatch, launcher, said, monkeypatch):
    monkeypatch.setenv(PATIENCE_VARIABLE, "0.01s")
    first, *others = dispatch(3, Answering(dict.fromkeys((1, 2), Wait("the provider is down"))))
    wait_until(lambda: said)
    with pytest.raises(TimeoutError):
        others[0].result(0.2)
    launcher.finish(0)
    assert first.result(60).result
    for outcome in (future.result(60) for future in others):
        assert (outcome.result, outcome.unfinished) == (None, Unfinished.NOT_ADMITTED)
        assert outcome.reason.endswith(f"({PATIENCE_VARIABLE}): the provider is down")


def test_a_store_that_goes_away_under_an_attempt_is_named_once(
    dispatch, launcher, said, monkeypatch
):
    def fail(*_):
        raise StoreError("cannot reach the bucket")

    outcomes = dispatch(2, Answering({1: Wait("for room")}))
    wait_until(lambda: said)
    with monkeypatch.context() as away:
        away.setattr(Channel, "result", fail)
        wait_until(lambda: said[1:])
        with pytest.raises(TimeoutError):
            outcomes[0].result(0.2)
        assert said == ["waiting: for room", "waiting: cannot reach the bucket"]
    launcher.finish(0)
    assert outcomes[0].result(60).result.retries == 0


def test_only_a_refusal_that_is_a_fault_leaves_a_result(dispatch, make_job):
    rule = Answering({0: Refusal("no money"), 1: Refusal("no data", is_fault=True)})
    outcomes = [future.result(60) for future in dispatch(2, rule)]
    assert (outcomes[0].reason, outcomes[1].result.fault.message) == ("no money", "no data")
    assert [bool(AttemptState.of(make_job(seed)).result()) for seed in (0, 1)] == [False, True]


def test_an_attempt_that_another_dispatcher_started_is_not_started_again(
    dispatch, launcher, make_job
):
    driver = Driver(make_job(0), launcher)
    driver.look()
    driver.start()
    (outcome,) = dispatch(1)
    launcher.finish(0)
    assert (outcome.result(60).result.retries, launcher.started) == (0, [0])


def test_a_drained_run_cancels_what_waits_in_a_queue(dispatch, launcher, make_job):
    outcomes = dispatch(2, at_once=1)
    wait_until(lambda: launcher.started)
    Signal.DRAIN.send(AttemptState.of(make_job(0)).channel.store)
    assert {outcome.result(60).unfinished for outcome in outcomes} == {Unfinished.INTERRUPTED}
    assert (launcher.started, launcher.running) == ([0], {})


def test_a_rule_that_raises_leaves_nobody_waiting(dispatch):
    for outcome in dispatch(2, Rule()):
        with pytest.raises(NotImplementedError):
            outcome.result(60)
