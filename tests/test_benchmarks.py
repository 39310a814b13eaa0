"""Each benchmark that the manual names runs to its last line, at a small size.

No figure is judged here, since a test's machine may be busy.
"""

import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.cluster import cloud
from tests.conftest import CHECKOUT
from tests.examples import read
from tests.project import require

# Each has its arguments, and some words of the last line that it prints.
SMALL = {
    "audit": ("", "network"),
    "compare": ("--trials 2 --size 3 1", "%"),
    "dispatch": ("5", "5 attempts:"),
    "downloads": ("1", "preparing first"),
    "gateway": ("--calls 10", "for an agent with a model"),
    "grading": ("--peer '{python} -m pytest_mlebench' --only spaceship --scale 0.1", "least"),
    "idle": ("0 bubblewrap", "checkpoints masked"),
    "outage": ("--minutes 0.5", "{{'passed': 6}}"),
    "overhead": ("--attempts 1 --rounds 1 --pairs 1", "an unrelated pytest run"),
    "plagiarism": ("--attempts 10 --competitions 1", "others: "),
    "preparing": ("--images 100 --peer-python {original}", "ours, --raw"),
    "rate_limit": ("--workers 2 --attempts 2 --calls 2 --work 0", "{{'passed': 2}}"),
    "remote": ("", "downloaded each competition"),
    "report": ("--split dev --seeds 1", "open in the browser"),
    "runs": ("--runs 2", "225 attempts each"),
    "sandbox": ("--rounds 1", "a rollout"),
    "scheduling": ("1", "all start within"),
    "shares": ("1", "no limit"),
    "starter/baseline": ("starter-rodent-weights --seeds 1", "starter-rodent-weights"),
    "stopping": ("{reports} --trials 1", "of 225"),
    "transcripts": ("20", "view holds"),
}
# Even at their smallest these start many attempts, which would add minutes to every test run.
LONG = {"downloads", "idle", "outage", "overhead", "remote", "sandbox", "scheduling", "shares"}
NEED_A_GPU = {"check_gpu", "gpu_sharing"}
_COMMAND = re.compile(r"`python (-m benchmarks\.(\w+)|benchmarks/([\w/]+)\.py)")
NAMED = {
    module or script: command
    for page in CHECKOUT.glob("docs/*.md")
    for command, module, script in _COMMAND.findall(read(page))
}


def test_every_benchmark_that_is_named_has_a_small_form():
    assert set(NAMED) == set(SMALL) | NEED_A_GPU


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_a_benchmark_runs(name, real_data):
    if name in LONG and not os.environ.get("MLEBENCH_TEST_WHOLE_SUITE"):
        pytest.skip("set MLEBENCH_TEST_WHOLE_SUITE")
    values = {"python": sys.executable, "original": os.environ.get("MLEBENCH_TEST_ORIGINAL")}
    if name == "preparing" and not values["original"]:
        pytest.skip("set MLEBENCH_TEST_ORIGINAL to a Python that has openai/mle-bench")
    if name == "remote" and (reason := cloud.why_unavailable()):
        pytest.skip(reason)
    if name == "stopping":
        values["reports"] = real_data("published")
    require("docker")
    require("bubblewrap")
    arguments, last_words = (text.format(**values) for text in SMALL[name])
    done = subprocess.run(
        [sys.executable, *NAMED[name].split(), *shlex.split(arguments)],
        cwd=CHECKOUT,
        env=os.environ | {"PYTEST_MLEBENCH_BASE_IMAGE": "none"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert last_words in done.stdout.strip().splitlines()[-1]
