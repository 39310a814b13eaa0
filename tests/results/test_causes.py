from pytest_mlebench.records.evidence import Evidence, ModelEvidence
from pytest_mlebench.records.result import Fault
from pytest_mlebench.results.render.summary import closing_summary
from tests.results.runs import LEAF, SPOOKY, flat, write_run


def summary(path, row, **fields):
    folder = write_run(path, {LEAF: row, SPOOKY: row}, **fields)
    return flat("\n".join(closing_summary(folder, folder.read_record().plan)))


def test_failures_are_counted_by_cause_also_where_none_was_stored(tmp_path):
    text = summary(tmp_path / "run", "G--xE")
    assert "not passed: 4 low-score, 2 invalid-submission, 2 machine" in text


def test_the_summary_opens_with_a_warning_if_most_fail_alike_at_once(tmp_path):
    text = summary(tmp_path / "early", "oo", cause="crash", elapsed_sec=3)
    assert text.startswith("WARNING: 4 of 4 attempts failed alike in their first minute (crash)")
    assert text.count("failed alike") == 1
    assert "WARNING" not in summary(tmp_path / "late", "oo", cause="crash", elapsed_sec=90)
    capped = {"cause": "time-limit", "timed_out": True, "elapsed_sec": 30}
    assert "WARNING" not in summary(tmp_path / "short", "oo", **capped)


def test_a_shut_gate_is_a_warning_even_where_a_placeholder_was_graded(tmp_path):
    evidence = Evidence(models=ModelEvidence(refused=2, refusals=("No hosted tools.",)))
    text = summary(tmp_path / "run", "-", evidence=evidence)
    assert text.startswith("WARNING: The gate refused every model call in 2 attempts.")
    assert "No hosted tools." in text


def test_notes_are_counted(tmp_path):
    text = summary(tmp_path / "run", "GE", notes=("full-disk",))
    assert "In 2 attempts, counted all the same, the disk was full for a time." in text


def test_the_faults_before_a_later_try_are_counted_by_cause(tmp_path):
    fault = Fault(stage="provider", message="429", at="2026-01-01T00:00:00Z", cause="provider")
    text = summary(tmp_path / "run", "G", earlier_faults=(fault, fault))
    assert "Tried again after a fault: 4 provider." in text
