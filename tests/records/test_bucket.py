"""What needs no S3 server. tests/cluster/test_ray.py uses a real one."""

import pytest

from pytest_mlebench.records.bucket import open_bucket
from pytest_mlebench.records.store import StoreError
from tests.cluster.cloud import no_way_out, why_unavailable


@pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable() or "")
def test_an_outage_has_one_message_whatever_was_asked_for(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    messages = set()
    with no_way_out():
        for key in ("job.json", "status.json"):
            with pytest.raises(
                StoreError, match=r"s3://away/run: .*http://127.0.0.1:9: "
            ) as caught:
                open_bucket("s3://away/run").read(key)
            messages.add(str(caught.value))
    assert len(messages) == 1
