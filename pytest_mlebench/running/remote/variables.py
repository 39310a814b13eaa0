"""Which of pytest's variables go with a job to another machine. No record holds their values."""

import os
from collections.abc import Iterable, Iterator

from pytest_mlebench.models.providers import API_BY_VARIABLE, providers_from_environment
from pytest_mlebench.records.addresses import is_url
from pytest_mlebench.records.bucket import bucket_variables
from pytest_mlebench.records.job import Job

_OUR_PREFIX = "PYTEST_MLEBENCH_"
_OF_ONE_MACHINE = {"PYTEST_MLEBENCH_LEASE_DIR"}


def travelling_variables(job: Job) -> dict[str, str]:
    """The agent's secrets, the models' keys, the buckets' credentials, and our own settings."""
    names = {name for name in os.environ if name.startswith(_OUR_PREFIX)} - _OF_ONE_MACHINE
    names.update(_provider_variables(job))
    # A server that only the other machine names must not get this one's key.
    variables = {name: "" for name in API_BY_VARIABLE if name not in names & os.environ.keys()}
    variables |= _values(names)
    for address in (job.store, *(packed.store for packed in job.setup.packed_data.values())):
        variables |= store_variables(address)
    return variables | {name: os.environ.get(name, "") for name in job.setup.agent.secrets.values()}


def store_variables(address: str) -> dict[str, str]:
    """What another machine needs to reach the store, which for a folder is nothing."""
    if not is_url(address):
        return {}
    return _values(bucket_variables(address))


def _values(names: Iterable[str]) -> dict[str, str]:
    """One that names a file here, such as a token's, would hide the other machine's own."""
    variables = {name: os.environ[name] for name in names if name in os.environ}
    return {name: value for name, value in variables.items() if not _is_local_file(value)}


def _provider_variables(job: Job) -> Iterator[str]:
    agent = job.setup.agent
    for provider in providers_from_environment(agent.providers, os.environ, agent.endpoints):
        yield from (provider.key_variable, provider.url_setting)
        # These give its headers, as OPENAI_ORG_ID does.
        family = provider.api.key_variables[0].partition("_")[0]
        yield from (name for name in os.environ if name.startswith(f"{family}_"))


def _is_local_file(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)
