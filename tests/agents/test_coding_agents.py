"""The makers' own coding agents, in real containers with no network, against a scripted model."""

import json

import pytest

from pytest_mlebench.agents.definition import DEFAULT_MODELS
from tests.agents.conftest import assert_is_clean, kill_the_try_once, opt_in
from tests.agents.scripted import (
    KILLS_THE_SCAFFOLD,
    RODENTS,
    STOP,
    Run,
    Write,
    for_coding_agent,
    rodent_script,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
needs_mini = opt_in("MLEBENCH_TEST_MINI", "to run mini-swe-agent on every API")
TRAINING = Write("train.py", rodent_script("/home/data", "/home/submission"))


@pytest.mark.parametrize(
    ("agent", "model"),
    [
        ("claude-code", DEFAULT_MODELS["anthropic"]),
        ("codex", DEFAULT_MODELS["openai"]),
        ("mini-swe-agent", DEFAULT_MODELS["openai"]),
        *(
            pytest.param("mini-swe-agent", model, marks=needs_mini)
            for model in (DEFAULT_MODELS["anthropic"], "gemini-3.8-flash", "org/local")
        ),
    ],
)
def test_it_trains_goes_on_after_it_stops_and_ends_at_the_budget(project, run, agent, model):
    steps = [
        Run("env | grep _URL; cat /home/instructions.txt; bash /home/time_left.sh"),
        TRAINING,
        STOP,
        Run("python train.py && bash /home/validate_submission.sh"),
        STOP,
    ]

    # Each call takes 120 tokens, so the last step spends the budget.
    options = (f"--mle-competition={RODENTS}", "--mle-max-tokens=600")
    ran, server = run(agent, for_coding_agent(agent, steps), *options, model=model)

    result, log = project.result(RODENTS), project.log(RODENTS)
    assert (ran.code, result["stop_reason"], len(server.calls)) == (0, "budget", len(steps))
    assert result["score"] < 15  # the mean weight scores about 36
    assert result["usage"]["input_tokens"] == server.input_tokens
    assert result["usage"]["models"] == [model]
    assert "LGBMRegressor" in (project.attempt(RODENTS) / "code" / "train.py").read_text()
    first, resumed, last = (json.dumps(server.calls[n].body) for n in (0, 3, 4))
    assert "Desert Rodent Weights" in first
    assert ("even under nohup" in first) == (agent == "codex")
    assert "Nobody is here to answer" in resumed
    assert "LGBMRegressor" in resumed  # it is the same session
    assert "Submission is valid." in last
    assert "localhost:5000" in log
    if model == DEFAULT_MODELS["openai"]:  # It takes no tools on Chat Completions.
        assert {call.route for call in server.calls} == {"/v1/responses"}
    assert_is_clean(project)


@pytest.mark.parametrize(
    "agent", ["claude-code", "codex", pytest.param("mini-swe-agent", marks=needs_mini)]
)
def test_dev_ends_when_the_agent_first_stops(project, run, agent):
    script = for_coding_agent(agent, [STOP])

    _, server = run(f"{agent}/dev", script, f"--mle-competition={RODENTS}", effort="low")

    result = project.result(RODENTS)
    assert (result["stop_reason"], result["exit_code"], len(server.calls)) == ("exited", 0, 1)
    assert '"low"' in json.dumps(server.calls[0].body)


@pytest.mark.parametrize(
    "agent", ["claude-code", "codex", pytest.param("mini-swe-agent", marks=needs_mini)]
)
def test_it_goes_on_after_a_signal_and_after_a_kill_without_paying_again(project, run, agent):
    steps = [
        Write("clean.py", KILLS_THE_SCAFFOLD),
        Run("python clean.py"),
        Run("echo $((6 * 7))th-marker; cp /home/data/sample* /home/submission/submission.csv"),
        # Claude Code saves a result to its session a moment after it has it.
        Run("sleep 2; touch training; sleep 600"),
        STOP,
    ]

    ran, server = run(
        f"{agent}/dev",
        for_coding_agent(agent, steps),
        f"--mle-competition={RODENTS}",
        meanwhile=lambda: kill_the_try_once(project, RODENTS, "training", calls=4),
    )

    result, last = project.result(RODENTS), json.dumps(server.calls[-1].body)
    assert (ran.code, result["exit_code"], result["continued"]) == (0, 0, 1)
    assert len(server.calls) == result["usage"]["requests"] == len(steps)
    assert "42th-marker" in last  # It is the same conversation.
    assert last.count("You were interrupted") == 2


def test_an_agent_that_never_stops_needs_a_budget_or_the_word_none(run):
    options = (f"--mle-competition={RODENTS}", "--mle-time-limit=1s")

    refused, server = run("codex", [STOP], *options)
    unlimited, _ = run("codex", [STOP], *options, "--mle-max-cost=none")

    assert (refused.code, server.calls) == (pytest.ExitCode.USAGE_ERROR, [])
    assert "--mle-max-cost=none" in refused.output
    assert unlimited.cases[f"{RODENTS}-seed0"].properties["cause"] == "time-limit"
