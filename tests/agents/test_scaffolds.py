"""The real scaffolds, in real containers and built environments, against a scripted model."""

import json
import os
import re
import shlex

import pytest

from pytest_mlebench.agents.definition import DEFAULT_MODELS
from tests.agents import scripted
from tests.agents.conftest import as_at_openai, assert_is_clean, command, kill_the_try_once, opt_in
from tests.agents.scripted import RODENTS, fenced, for_aide, prompt_of, research_step
from tests.gate.model_server import Reply, ToolCall
from tests.project import require

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_aide_keeps_its_best_step_through_crashes_and_a_budget_stop(project, run):
    best = scripted.rodent_script("input", "working")
    solutions = [
        "x = " + "-" * 10_000 + "1",  # too much for Python's parser, and so for AIDE's
        "import os\nos.kill(os.getpid(), 9)",
        "print('validation 1')",  # the best metric, but no submission
        best,
        # A worse one, which writes over the graded file and is reviewed the wrong way round.
        "import shutil\nprint('validation 99 higher')\n"
        "shutil.copy('input/sample_submission.csv', '/home/submission/submission.csv')",
        "import time\ntime.sleep(3600)",
    ]
    script = for_aide(solutions, lower_is_better=True)

    # Each call takes 120 tokens, so the tenth spends the budget.
    ran, server = run("aide/dev", script, f"--mle-competition={RODENTS}", "--mle-max-tokens=1100")

    result, attempt = project.result(RODENTS), project.attempt(RODENTS)
    assert ran.code == 0
    assert result["score"] < 15  # the mean weight scores about 36
    assert (result["stop_reason"], len(server.calls)) == ("budget", 10)
    assert result["usage"]["input_tokens"] == server.input_tokens
    assert {call.body["model"] for call in server.calls} == {DEFAULT_MODELS["openai"]}
    assert "LGBMRegressor(n_estimators=60" in (attempt / "code" / "solution.py").read_text()
    nodes = json.loads((attempt / "logs" / "journal.json").read_text())["nodes"]
    assert [node["is_buggy"] for node in nodes] == [True, True, False, False]
    assert result["validation_score"] == nodes[2]["metric"]["value"]
    assert "You have 8 steps" in prompt_of(server.calls[0])
    assert "Desert Rodent Weights" in prompt_of(server.calls[0])
    assert "not the paper's fork" in (project.run_dir / "run.json").read_text()
    assert_is_clean(project)


def test_aide_goes_on_after_a_signal_and_after_a_kill_without_paying_again(project, run):
    hands_in = "import shutil\nshutil.copy('input/sample_submission.csv', 'working/submission.csv')"
    is_killed_once = (
        "import os, time\nif 'MLE_CONTINUED' not in os.environ:\n"
        "    open('/home/code/training', 'w')\n    time.sleep(600)"
    )
    solutions = [
        f"{hands_in}\nprint('validation 30')",
        scripted.KILLS_THE_SCAFFOLD,
        f"{is_killed_once}\n{hands_in}\nprint('validation 50')",
    ]

    ran, server = run(
        "aide",
        for_aide(solutions, lower_is_better=True),
        f"--mle-competition={RODENTS}",
        meanwhile=lambda: kill_the_try_once(project, RODENTS, "training", calls=5),
        steps=3,
    )

    result, attempt = project.result(RODENTS), project.attempt(RODENTS)
    nodes = json.loads((attempt / "logs" / "journal.json").read_text())["nodes"]
    assert (ran.code, result["exit_code"], result["continued"]) == (0, 0, 1)
    assert [node["metric"]["value"] for node in nodes] == [30, None, 50]
    assert len(server.calls) == result["usage"]["requests"] == 2 * len(solutions)
    assert (result["validation_score"], result["equals_sample"]) == (30, True)
    assert "validation 30" in (attempt / "code" / "solution.py").read_text()


def test_aide_on_spaceship_titanic_with_two_workers_and_two_providers(project, run, real_data):
    raw = real_data("kaggle/spaceship-titanic")
    command("prepare", "-c", "spaceship-titanic", "--raw", raw, "--data-dir", project.root / "data")
    script = for_aide([scripted.spaceship_script("input", "working")], lower_is_better=False)

    ran, server = run(
        "aide",
        script,
        *("--mle-competition=spaceship-titanic", "--mle-seeds=2", "-n", "2"),
        model="claude-sonnet-4-5",
        feedback_model="gpt-4o",
        steps=1,
    )

    assert list(ran.outcomes.values()) == ["passed", "passed"]
    for seed in (0, 1):
        result = project.result("spaceship-titanic", seed)
        assert result["score"] > 0.75
        assert result["exit_code"] == 0
    asked = {(call.route, call.body["model"], bool(call.tool_names)) for call in server.calls}
    assert asked == {
        ("/v1/messages", "claude-sonnet-4-5", False),
        ("/v1/chat/completions", "gpt-4o", True),
    }
    assert_is_clean(project)


def test_aide_needs_no_argument_though_its_model_takes_no_tools(project, run, real_data):
    require("bubblewrap")
    raw = real_data("kaggle/spaceship-titanic")
    command("prepare", "-c", "spaceship-titanic", "--raw", raw, "--data-dir", project.root / "data")
    solution = fenced(scripted.spaceship_script("input", "working"))

    def answer(call):
        printed = re.search(r"(?m)^validation (\S+)$", prompt_of(call))
        review = {"is_bug": False, "summary": "It ran.", "lower_is_better": False}
        return json.dumps(review | {"metric": printed[1]}) if printed else solution

    # Each answer takes 120 tokens, so the code of the second step spends the budget.
    options = ("--mle-competition=spaceship-titanic", "--mle-max-tokens=300")
    ran, _ = run("aide", as_at_openai(answer), *options, "--mle-runtime=bubblewrap")

    result = project.result("spaceship-titanic")
    assert (ran.code, result["score"] > 0.75) == (0, True)
    assert result["validation_score"] == pytest.approx(result["score"], abs=0.05)


def test_mlab_trains_a_model(project, run):
    edit = {"script_name": "train.py", "edit_instruction": "Train.", "save_name": "train.py"}
    script = [
        "Let me think.",
        research_step("List Files", dir_path="data"),
        research_step("Edit Script (AI)", **edit),
        fenced(scripted.KILLS_THE_SCAFFOLD),
        research_step("Execute Script", script_name="train.py"),
        research_step("Edit Script (AI)", **edit),
        fenced(scripted.rodent_script("data", "submission")),
        research_step("Execute Script", script_name="train.py"),
        research_step("Validate Submission"),
        research_step("Final Answer", final_answer="Trained."),
    ]

    ran, server = run("mlab", script, f"--mle-competition={RODENTS}", model="some/local-model")

    result, attempt = project.result(RODENTS), project.attempt(RODENTS)
    assert (ran.code, result["exit_code"], len(server.calls)) == (0, 0, len(script))
    assert result["score"] < 15
    assert "LGBMRegressor" in (attempt / "code" / "train.py").read_text()
    assert "test.csv" in (attempt / "logs" / "research.log").read_text()
    last = prompt_of(server.calls[-1])
    assert "Submission is valid." in last
    assert "The action was interrupted" in prompt_of(server.calls[5])
    assert "Action: List Files" not in last  # it sees three steps
    assert_is_clean(project)


@opt_in("MLEBENCH_TEST_OPENHANDS", "to install OpenHands, which takes minutes")
@pytest.mark.parametrize("model", [*DEFAULT_MODELS.values(), "gemini-3.8-flash", "org/local"])
def test_openhands_trains_a_model(project, run, model):
    training = scripted.rodent_script("/home/data", "/home/submission")
    create = {"command": "create", "path": "/home/code/train.py", "file_text": training}
    execute = {"command": "python train.py && bash /home/validate_submission.sh", "timeout": 600}
    clean = {"command": f"python -c {shlex.quote(scripted.KILLS_THE_SCAFFOLD)}"}
    script = [
        "Shall I begin?",
        Reply(tool_calls=[ToolCall("terminal", clean | {"security_risk": "LOW"})]),
        Reply(tool_calls=[ToolCall("file_editor", create | {"security_risk": "LOW"})]),
        Reply(tool_calls=[ToolCall("terminal", execute | {"security_risk": "LOW"})]),
        Reply(tool_calls=[ToolCall("finish", {"message": "Trained."})]),
    ]

    ran, server = run("openhands", script, f"--mle-competition={RODENTS}", model=model)

    result, attempt = project.result(RODENTS), project.attempt(RODENTS)
    assert (ran.code, result["exit_code"], len(server.calls)) == (0, 0, len(script))
    assert result["score"] < 15
    assert result["usage"]["models"] == [model]
    assert "python train.py" in (attempt / "code" / "commands.sh").read_text()
    assert "Submission is valid." in (attempt / "logs" / "openhands.log").read_text()
    assert_is_clean(project)


@opt_in("MLEBENCH_TEST_OPENHANDS", "to install OpenHands, which takes minutes")
def test_openhands_stops_at_its_step_limit(project, run):
    script = ["Shall I?", Reply(tool_calls=[ToolCall("think", {"thought": "Hm."})])]

    _, server = run("openhands", script, f"--mle-competition={RODENTS}", steps=3)

    assert (len(server.calls), project.result(RODENTS)["exit_code"]) == (3, 0)


@opt_in("MLEBENCH_TEST_LLAMA_URL", "to a `llama-server --metrics` that nothing else is using")
def test_token_counts_equal_those_of_a_real_server(project, build_cache):
    import requests

    url = os.environ["MLEBENCH_TEST_LLAMA_URL"]

    def counted():
        lines = requests.get(f"{url}/metrics", timeout=60).text.splitlines()
        values = dict(line.split() for line in lines if not line.startswith("#"))
        return [int(values[f"llamacpp:{n}_total"]) for n in ("prompt_tokens", "tokens_predicted")]

    project.env |= {"XDG_CACHE_HOME": str(build_cache), "OPENAI_BASE_URL": f"{url}/v1"}
    arguments = ("model=local", "steps=1", "tries=2", "max_tokens=48")
    before = counted()
    project.run(
        *("--mle-agent=mlab", f"--mle-competition={RODENTS}", "--mle-time-limit=20m"),
        *(f"--mle-agent-arg={argument}" for argument in arguments),
    )

    result = project.result(RODENTS)
    used = [after - earlier for after, earlier in zip(counted(), before, strict=True)]
    assert [result["usage"]["input_tokens"], result["usage"]["output_tokens"]] == used
    assert min(used) > 0
    assert (result["stop_reason"], result["fault"]) == ("exited", None)
    assert "Traceback" not in project.log(RODENTS)
