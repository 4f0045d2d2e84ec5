"""A Schema Registry, through confluent-kafka's client, and what each of its failures means.

A serializer raises both for a record that does not fit and for a registry that does not answer,
but only the first may reach an error policy. So the serializers are given a `Registry` in place of
the client. It raises `ValueError` for an unknown schema id, which is the record's fault, and
`SchemaRegistryError` for everything else.
"""

import base64
import re
import zlib
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, TypeVar

from confluent_kafka.schema_registry import RegisteredSchema, Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError as Refusal

from nakadipy.errors import SettingsError
from nakadipy.kafka.errors import SchemaRegistryError
from nakadipy.service.abandonable import AbandonableCall
from nakadipy.service.retries import Backoff, retry
from nakadipy.settings.kafka import StreamsAppSettings
from nakadipy.support.text import printable, without_credentials, without_secrets

T = TypeVar("T")

_BACKOFF = Backoff(first=0.1, cap=5.0)
# The client's own retries would sleep where neither a stop nor the health can see it.
_DEFAULTS = {"timeout": 10.0, "max.retries": 0}
_NUMBERS = re.compile(r"timeout|cache\..*|.*\.ms|max\.retries")
_SECRETS = re.compile(r".*(secret|password|token|user\.info)")
_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA = 40401, 40402, 40403
_SCHEMA_IDS = range(2**32)
"""A record has four bytes for the id."""
_MAX_REASON_CHARS = 500


class NotRegisteredError(SchemaRegistryError):
    """The registry itself says that it has no such subject or schema."""


class _UnavailableError(SchemaRegistryError):
    """The same request may succeed later."""


class Registry:
    """A registry in memory, for tests and runs over files. Any thread may use it.

    It takes every schema. As in a real registry, and unlike in confluent-kafka's mock, a schema has
    one id under all subjects, which keys need if they are to meet. The id is a checksum, so that it
    is the same in every run.

    The methods that are named like the client's are those that the serializers call.
    """

    def __init__(self) -> None:
        self.coders: dict[Hashable, Any] = {}
        """What the serdes keep for this registry, such as serializers, under keys of their own."""
        self._own: dict[int, Schema] = {}

    def until_answered(self, work: Callable[[], T]) -> T:
        """Repeat work that may ask the registry, for as long as that is unavailable."""
        return work()

    def close(self) -> None:
        pass

    def config(self) -> dict[str, Any]:
        return {}

    def register_schema(self, subject: str, schema: Schema, **options: Any) -> Any:
        return self.register_schema_full_response(subject, schema, **options).schema_id

    def register_schema_full_response(self, subject: str, schema: Schema, **options: Any) -> Any:
        schema_id = zlib.crc32(str(schema.schema_str).encode()) >> 1
        self._own[schema_id] = schema
        return RegisteredSchema(
            schema_id=schema_id, guid=None, schema=schema, subject=subject, version=1
        )

    def lookup_schema(self, subject: str, schema: Schema, **options: Any) -> Any:
        return self.register_schema_full_response(subject, schema)

    def get_schema(self, schema_id: int, subject: str | None = None, form: Any = None) -> Any:
        if schema_id not in self._own:
            raise _unknown(schema_id)
        return self._own[schema_id]

    def get_schema_by_guid(self, guid: str, form: Any = None) -> Any:
        raise _unknown(guid)


IN_MEMORY = Registry()


class RemoteRegistry(Registry):
    """The registry that the settings name. Making it does not connect.

    Args:
        on_wait: Gets the reason before each wait for another attempt, and may raise to end them.
        on_slow: The same for each second that a request takes.
        is_read_only: Whether to keep new schemas in memory, and never register them.

    Raises:
        SettingsError: There is no URL, or the client refuses a property.
    """

    def __init__(
        self,
        settings: StreamsAppSettings,
        *,
        on_wait: Callable[[str], object],
        on_slow: Callable[[str], object],
        sleep: Callable[[float], object],
        is_read_only: bool = False,
    ) -> None:
        super().__init__()
        if settings.schema_registry_url is None:
            raise SettingsError(
                ["NAKADION_SCHEMA_REGISTRY_URL is not set, but a serde needs a Schema Registry"]
            )
        self._name = f"the Schema Registry at {settings.schema_registry_url}"
        self._secrets = _secrets_in(settings.schema_registry)
        self._on_wait, self._on_slow, self._sleep = on_wait, on_slow, sleep
        self._is_read_only = is_read_only
        self._has_answered = False
        self._fetched: dict[Hashable, Any] = {}
        try:
            given = {
                name: float(value) if _NUMBERS.fullmatch(name) else value
                for name, value in settings.schema_registry.items()
            }
            url = {"url": settings.schema_registry_url}
            self._client = SchemaRegistryClient(_DEFAULTS | given | url)
        except (ValueError, TypeError, OSError) as error:
            reason = self._safe(str(error))
            raise SettingsError([f"NAKADION_SCHEMA_REGISTRY_* cannot be used: {reason}"]) from None

    def until_answered(self, work: Callable[[], T]) -> T:
        # The waits are out here, since a serializer holds a lock while it asks the registry.
        return retry(
            work,
            on=(_UnavailableError,),
            backoff=_BACKOFF,
            sleep=self._sleep,
            before_wait=lambda failed: self._on_wait(str(failed.error)),
        )

    def close(self) -> None:
        self._client.close()

    def register_schema_full_response(self, subject: str, schema: Schema, **options: Any) -> Any:
        if self._is_read_only:
            try:
                return self.lookup_schema(subject, schema, **options)
            except NotRegisteredError:
                return super().register_schema_full_response(subject, schema)
        return self._ask(
            partial(self._client.register_schema_full_response, subject, schema, **options),
            f"register the schema under subject {subject!r}",
            "Make the schema compatible with the subject's earlier ones, or change the subject's "
            "compatibility or mode in the registry",
        )

    def lookup_schema(self, subject: str, schema: Schema, **options: Any) -> Any:
        return self._ask(
            partial(self._client.lookup_schema, subject, schema, **options),
            f"find the schema under subject {subject!r}",
            "Register it there, or give the serde register=True",
        )

    def get_schema(self, schema_id: int, subject: str | None = None, form: Any = None) -> Any:
        if (known := self._own.get(schema_id) or self._fetched.get((schema_id, subject))) is None:
            request = partial(self._client.get_schema, schema_id, subject, form)
            known = self._fetched[schema_id, subject] = self._schema(request, schema_id, subject)
        return known

    def get_schema_by_guid(self, guid: str, form: Any = None) -> Any:
        if (known := self._fetched.get(guid)) is None:
            request = partial(self._client.get_schema_by_guid, guid, form)
            known = self._fetched[guid] = self._schema(request, guid, None)
        return known

    def get_version(self, subject: str, version: int, *options: Any) -> Any:
        request = partial(self._client.get_version, subject, version, *options)
        return self._ask(request, f"give version {version} of subject {subject!r}")

    def _schema(self, request: Callable[[], Any], name: int | str, subject: str | None) -> Any:
        """Fetch a record's schema. An unknown one is the record's fault, in the right registry."""
        try:
            return self._ask(request, f"give schema {name}")
        except NotRegisteredError:
            if not self._has_any_schema(subject):
                lacking = "any other" if subject is None else f"the subject {subject!r}"
                raise SchemaRegistryError(
                    f"{self._name} has neither schema {name}, which a record names, nor "
                    f"{lacking}. Check that NAKADION_SCHEMA_REGISTRY_URL is the registry of the "
                    "topic's producers, and that it has not lost its data"
                ) from None
            raise _unknown(name) from None

    def _has_any_schema(self, subject: str | None) -> bool:
        client = self._client
        request = client.get_subjects if subject is None else partial(client.get_versions, subject)
        try:
            return bool(self._ask(request, "list its schemas"))
        except NotRegisteredError:
            return False

    def _ask(self, request: Callable[[], Any], task: str, remedy: str = "") -> Any:
        """Make one request, on a thread that a stop need not wait for."""

        def attempt() -> Any:
            try:
                answer = request()
            except Refusal as refusal:
                raise self._meaning_of(refusal, task, remedy) from None
            except Exception as error:  # no connection, no token, or a proxy's page for an answer
                reason = self._safe(f"{type(error).__name__}: {error}")
                raise _UnavailableError(f"{self._name} does not answer: {reason}") from None
            if _is_hollow(answer):
                self._client.clear_caches()
                raise _UnavailableError(f"{self._name} answers with something that is no schema")
            self._has_answered = True
            return answer

        return AbandonableCall(attempt).result(lambda: self._on_slow(f"{self._name} is slow"))

    def _meaning_of(self, refusal: Refusal, task: str, remedy: str) -> SchemaRegistryError:
        status = refusal.http_status_code
        said = f"{self._name} does not {task}: {self._safe(str(refusal))}"
        if status in (401, 403) and not self._has_answered:
            # As with Kafka. Later on it is more likely a rotation, or the login server's outage.
            return SchemaRegistryError(
                f"{said}. Check the credentials in NAKADION_SCHEMA_REGISTRY_*, and their rights"
            )
        if status == 404 and refusal.error_code in (_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA):
            self._has_answered = True
            return NotRegisteredError(f"{said}. {remedy}")
        if status in (400, 409, 422):
            return SchemaRegistryError(f"{said}. {remedy}")
        # That includes any other 404, which a proxy gives while it has nowhere to send a request.
        return _UnavailableError(said)

    def _safe(self, text: str) -> str:
        hidden = without_credentials(without_secrets(text, self._secrets))
        return printable(hidden, _MAX_REASON_CHARS)


def _secrets_in(properties: Mapping[str, str]) -> list[str]:
    secrets = [value for name, value in properties.items() if _SECRETS.fullmatch(name)]
    login = properties.get("basic.auth.user.info", "")
    in_header = base64.b64encode(login.encode(errors="replace")).decode().rstrip("=")
    return [*secrets, login.partition(":")[2], in_header]


def _is_hollow(answer: object) -> bool:
    """Whether the client has made its answer of some JSON that is not a registry's."""
    if isinstance(answer, RegisteredSchema):
        return type(answer.schema_id) is not int or answer.schema_id not in _SCHEMA_IDS
    if isinstance(answer, Schema):
        text, kind = answer.schema_str, answer.schema_type
        return not (text and isinstance(text, str) and isinstance(kind, str | None))
    return not isinstance(answer, list)


def _unknown(name: int | str) -> ValueError:
    return ValueError(f"it names the schema {name}, which the Schema Registry does not have")
