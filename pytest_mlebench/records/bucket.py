"""A store in a bucket of S3, Google Cloud Storage or Azure, through obstore.

obstore is one wheel for all three, and can write on a condition, which a run's claim needs. fsspec
takes a package for each cloud, and its s3fs pins the botocore of the user's environment.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pytest_mlebench.records.store import StoreError
from pytest_mlebench.support.errors import MleBenchError, missing_extra
from pytest_mlebench.support.text import one_line

# By a URL's scheme, how the names of the variables begin that obstore reads.
_VARIABLE_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_STORAGE_"}
# Callers wait out a long absence themselves, and say so.
_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
# Without the key and the timing, an outage has one message, which is then said only once.
_ONE_REQUEST = re.compile(r"Error performing \w+ (\w+://[^/ ]+)\S* in .*? - ")
_REFUSAL = re.compile(r"401 Unauthorized|403 Forbidden")
_UPLOAD_CHUNK_BYTES = 32 << 20  # S3 takes 10,000 chunks, so an object may have 312 GiB.


class Version(NamedTuple):
    """Names one content of a key. Clouds differ in which of the two they go by."""

    e_tag: str | None
    version: str | None


def checked_url(text: str) -> str:
    """The URL without a final slash. Raises MleBenchError if it names no place in a bucket."""
    parts = urlsplit(text.strip().rstrip("/"))
    if parts.scheme not in _VARIABLE_PREFIXES:
        raise MleBenchError(f"{parts.scheme}:// is no kind of bucket. Use s3://, gs:// or az://.")
    if not parts.netloc or "@" in parts.netloc or parts.query or parts.fragment:
        # The URL is not quoted, since it may hold a secret.
        raise MleBenchError(
            "expected a URL such as s3://bucket/folder, with no user name or query. "
            "Credentials come from the environment."
        )
    if {"", ".", ".."} & {*parts.path.split("/")[1:]}:
        raise MleBenchError(f"{parts.geturl()} has an empty or dotted folder name. Take it out.")
    return parts.geturl()


def bucket_variables(url: str) -> list[str]:
    """The names of the variables that are set, and say how to reach this bucket."""
    prefix = _VARIABLE_PREFIXES[urlsplit(url).scheme]
    # GOOGLE_API_KEY is the key of a model.
    return [name for name in os.environ if name.startswith(prefix) and name != "GOOGLE_API_KEY"]


class BucketStore:
    def __init__(self, url: str, client: Any) -> None:
        self._url = url
        self._client = client

    @property
    def address(self) -> str:
        return self._url

    def read(self, key: str) -> bytes | None:
        try:
            with self._request():
                return bytes(self._client.get(key).bytes())
        except FileNotFoundError:
            return None

    def write(self, key: str, content: bytes) -> None:
        with self._request(may_be_absent=False):
            self._client.put(key, content)

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._request():
            self._client.delete(key)

    def versions(self, prefix: str = "") -> dict[str, str]:
        with self._request(may_be_absent=False):
            objects = self._client.list(prefix or None, chunk_size=1000).collect()
        return {one["path"]: f"{one['size']}-{one['e_tag']}" for one in objects}

    def upload(self, key: str, file: Path) -> None:
        with self._request(may_be_absent=False):
            self._client.put(key, file, chunk_size=_UPLOAD_CHUNK_BYTES, max_concurrency=4)

    def download(self, key: str, file: Path) -> None:
        with self._request(), file.open("wb") as target:
            for chunk in self._client.get(key).stream():
                target.write(chunk)

    def read_with_version(self, key: str) -> tuple[bytes, Version] | None:
        try:
            with self._request():
                reply = self._client.get(key)
                version = Version(reply.meta["e_tag"], reply.meta["version"])
                return bytes(reply.bytes()), version
        except FileNotFoundError:
            return None

    def write_if(self, key: str, content: bytes, expected: Version | None) -> bool:
        """Write only over the `expected` version or, with None, where there is none."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        mode: str | dict[str, str] = "create"
        if expected:
            mode = {name: value for name, value in expected._asdict().items() if value}
        with self._request(may_be_absent=False):
            try:
                self._client.put(key, content, mode=mode)
            except (AlreadyExistsError, PreconditionError):
                return False
        return True

    @contextlib.contextmanager
    def _request(self, *, may_be_absent: bool = True) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except FileNotFoundError:
            if may_be_absent:
                raise
            raise StoreError(f"there is no bucket for {self._url}. Create it first.") from None
        except BaseError as error:
            raise StoreError(f"cannot reach {self._url}: {_cause(self._url, str(error))}") from None


def _cause(url: str, message: str) -> str:
    # A listing that is refused raises no error of its own kind, so we go by the words.
    refusal = _REFUSAL.search(message)
    if not refusal:
        return one_line(_ONE_REQUEST.sub(r"\1: ", message.partition("\n\nDebug source")[0]), 400)
    status = refusal[0]
    code = re.search(r"<Code>(\w{1,60})</Code>", message)
    if code:
        status += f", {code[1]}"
    prefix = _VARIABLE_PREFIXES[urlsplit(url).scheme]
    return (
        f"it refuses the credentials ({status}). Check the variables that begin with {prefix}, or "
        "else this machine's role, and that they may list, read and write there."
    )


def open_bucket(url: str) -> BucketStore:
    url = checked_url(url)
    settings = tuple((name, os.environ[name]) for name in bucket_variables(url))
    return BucketStore(url, _client(url, settings))


@functools.cache
def _client(url: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """A client reads its settings from the environment, and holds their connections."""
    try:
        from obstore.exceptions import BaseError
        from obstore.store import from_url
    except ImportError:
        raise missing_extra("a bucket", "buckets") from None
    options: Any = {
        # A server of one's own is named by a variable, and may have no certificate.
        "allow_http": any(value.startswith("http://") for _, value in settings),
        # The default allows a whole request 30 s, which is too little for a large object.
        "timeout": timedelta(hours=6),
        "read_timeout": timedelta(seconds=30),
    }
    retries: Any = _RETRIES
    try:
        return from_url(url, client_options=options, retry_config=retries)
    except BaseError as error:
        raise MleBenchError(f"cannot open {url}: {one_line(str(error), 400)}") from None
