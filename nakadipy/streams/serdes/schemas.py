"""Avro, Protobuf and JSON Schema, in Confluent's wire format and with a Schema Registry.

The libraries are imported when the first such serde is made, so no other program loads them.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias
from uuid import UUID

import msgspec
import pydantic
from typing_extensions import TypeVar

from nakadipy.kafka.errors import SchemaRegistryError
from nakadipy.kafka.extra import MissingExtraError
from nakadipy.service.logs import get_logger
from nakadipy.streams.checks import one_of
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.serdes.contextual import ContextSerde, SerdeContext
from nakadipy.streams.serdes.plain import Json
from nakadipy.support.numpy_scalars import plain_scalar
from nakadipy.support.text import printable
from nakadipy.support.typed_json import mentions_pydantic

if TYPE_CHECKING:
    from nakadipy.kafka.schema_registry import Registry

T = TypeVar("T", default=Any)
Subject: TypeAlias = Literal["topic", "record", "topic_record"]

_PREFIX_BYTES = 5
_ID_HEADERS = {True: "__key_schema_id", False: "__value_schema_id"}
_AVROS_OWN = (bytes, datetime, date, time, Decimal, UUID)


class SchemaSerde(ContextSerde[T]):
    """What the three formats share: their subject, their registry, and the waiting for it."""

    _family: ClassVar[str]
    """Its name in `forms.FAMILIES`."""
    _format_name: ClassVar[str]

    def __init__(self, schema: Any, shape: Any, subject: Subject, register: bool) -> None:
        try:
            from nakadipy.kafka import schema_formats, schema_registry
        except ImportError as error:
            raise MissingExtraError(
                f"{type(self).__name__} needs nakadipy's `schema-registry` extra, for "
                f"{error.name}: pip install '.[schema-registry]' in its checkout, or put "
                "[schema-registry] after the wheel's path"
            ) from None
        self._formats, self._registries = schema_formats, schema_registry
        one_of(subject, schema_formats.SUBJECTS, "subject")
        self._subject = subject
        if not isinstance(register, bool):
            raise TopologyError("register must be True or False")
        self._register = register
        try:
            self._format = getattr(schema_formats, self._format_name)(schema)
        except Exception as error:
            reason = printable(f"{type(error).__name__}: {error}".partition("\n")[0], 300)
            raise TopologyError(f"{type(self).__name__} cannot use this schema: {reason}") from None
        if subject != "topic" and self._format.text and not self._format.record_name:
            raise TopologyError(
                f"subject={subject!r} needs a schema with a name, or in JSON Schema a title"
            )
        self._identity = (type(self), self._format.text, shape, subject, register)

    def __eq__(self, other: object) -> bool:
        """Compares by value, because merged streams keep a serde only if theirs are equal."""
        return isinstance(other, SchemaSerde) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def serialize(self, value: T, context: SerdeContext, /) -> bytes:
        """Returns a zero byte, the schema's id and the value, or raises if that does not fit."""
        # The input may have had its id in a header. Readers would believe that before ours.
        stale = _ID_HEADERS[context.is_key]
        context.headers[:] = [header for header in context.headers if header[0] != stale]
        data = self._write(value, context, register=self._register)
        if context.is_key and context._place and context._place.use == "state":
            self._require_one_id(data, context)
        return data

    def deserialize(self, data: bytes, context: SerdeContext, /) -> T:
        """Returns the value of these bytes, or raises if they do not fit the schema."""
        # An id from a header goes in front, since confluent-kafka refuses Avro of under six bytes.
        in_header = dict(context.headers).get(_ID_HEADERS[context.is_key]) or b""
        value = self._typed(self._read(self._format, in_header + data, context))
        if context.is_key and (place := context._place) and place.use == "source":
            if place.meets_in is None:
                self._compare_ids(value, data, context)
            else:
                in_store = SerdeContext(place.meets_in, is_key=True, _place=place)
                self._require_own_bytes(value, data, context.topic, in_store)
        return value

    @abstractmethod
    def _plain(self, value: T, *, is_key: bool) -> Any:
        """Returns what the format's writer takes. Equal keys must get the same bytes."""

    @abstractmethod
    def _typed(self, read: Any) -> T:
        """Returns the value for what the format's reader gives."""

    @abstractmethod
    def _from_json(self, value: Any) -> T:
        """Returns the value for a part of an event in a file."""

    def _as_written(self, data: bytes, context: SerdeContext) -> Any:
        """Returns the fields by the names that their writer gave them, if names matter."""

    def _former_names(self) -> set[str]:
        """Returns the earlier names of fields, which the schema still reads."""
        return set()

    def _fault_as_writer(self, *, is_key: bool) -> str | None:
        return None if self._format.text else "has no schema, so it can only read; give it one"

    def _write(self, value: T, context: SerdeContext, *, register: bool) -> bytes:
        if self._format.text is None:
            raise TypeError(f"{type(self).__name__} {self._fault_as_writer(is_key=False)}")
        plain = self._plain(value, is_key=context.is_key)
        config = {"auto.register.schemas": register}
        data: bytes = self._code(self._format.writer, config, plain, context)
        return data

    def _read(self, form: Any, data: bytes, context: SerdeContext) -> Any:
        return self._code(form.reader, {}, data, context)

    def _code(
        self, make: Callable[..., Any], config: dict[str, bool], given: Any, context: SerdeContext
    ) -> Any:
        registry = self._registry_of(context)
        form: Any = make.__self__  # type: ignore[attr-defined]
        key = (self, form.text, *config.values(), context.topic, context.is_key)
        if (coder := registry.coders.get(key)) is None:
            strategy = {"subject.name.strategy": self._formats.SUBJECTS[self._subject]}
            coder = registry.coders[key] = make(registry, config | strategy)
        theirs = self._formats.context_of(context.topic, context.is_key)
        return registry.until_answered(lambda: coder(given, theirs))

    def _registry_of(self, context: SerdeContext) -> "Registry":
        if context._place is None:  # an id from memory must never get into a real topic
            raise SchemaRegistryError(
                f"{type(self).__name__} has a registry only within a topology. Pass on the context "
                "that your serde was given, or use confluent-kafka's serializer"
            )
        remote = context._place.registry
        return self._registries.IN_MEMORY if remote is None else remote()

    def _require_one_id(self, key: bytes, context: SerdeContext) -> None:
        """A join looks for one store's key bytes in another, so the id in them must be the same."""
        ours = key[:_PREFIX_BYTES], context.topic
        first = self._registry_of(context).coders.setdefault(("stored key id", self), ours)
        if first[0] != ours[0]:
            raise SchemaRegistryError(
                f"the Schema Registry has two ids for one key schema, for {first[1]!r} and for "
                f"{context.topic!r}, so equal keys would not meet. Give their subjects the same "
                "settings, or give the serde subject='record'"
            )

    def _require_own_bytes(self, key: T, data: bytes, topic: str, in_store: SerdeContext) -> None:
        """Other bytes would have put the key on another partition than its equals in a join."""
        try:
            own = self._write(key, in_store, register=self._register)
        except (TypeError, ValueError):  # the store refuses this key too, and says why
            return
        if own == data:
            return
        if own[:_PREFIX_BYTES] == data[:_PREFIX_BYTES]:
            fault, remedy = "other bytes than key_serde writes, such as another order", "Call"
        else:
            fault = "another schema id than key_serde writes, or has it in a header"
            remedy = "Give key_serde exactly the producers' schema, or call"
        raise SchemaRegistryError(
            f"a key of {topic!r} has {fault}, so it can lie on another partition than the equal "
            f"keys that it is joined or merged with. {remedy} repartition() on that topic's "
            "stream; for a table, read a stream, and call repartition().to_table()"
        )

    def _compare_ids(self, key: T, data: bytes, context: SerdeContext) -> None:
        """Warns once if a topic's keys have another schema id than this serde would give them."""
        coders, name = self._registry_of(context).coders, ("key ids", self, context.topic)
        seen = coders.get(name)
        if self._format.text is None or seen is True or seen == data[:_PREFIX_BYTES]:
            return
        try:
            own = self._write(key, context, register=False)[:_PREFIX_BYTES]
        except (self._registries.NotRegisteredError, TypeError, ValueError):
            own = None
        coders[name] = own if own == data[:_PREFIX_BYTES] else True
        if coders[name] is True:
            get_logger().warning(
                "keys have another schema id than their serde's, so equal keys can lie on "
                "different partitions",
                topic=context.topic,
                advice="give key_serde exactly the producers' schema; or call repartition() before "
                "a join or aggregate, and for a table repartition().to_table()",
            )


class Avro(SchemaSerde[T]):
    """A serde for Avro, with its schemas in the application's Schema Registry.

    A value that does not fit the schema, or has a field that the schema lacks, is refused.

    Args:
        schema: The schema, as JSON text or parsed. Values are written with it, and are resolved to
            it when read. Without one, the serde reads each value as it was written, and cannot
            write.
        shape: The type to read values as, such as a dataclass, msgspec Struct or pydantic model.
            By default a record is a dict.
        subject: How the subject is named: `"topic"` for `<topic>-key` or `<topic>-value`,
            `"record"` for the record's full name, or `"topic_record"` for both.
        register: Whether to register the schema at the first write. If not, it must be there.

    Attributes:
        shape: The type that was given, or None.

    Raises:
        TopologyError: The schema is not valid, or another argument is unfit.
    """

    _family, _format_name = "avro", "AvroFormat"

    def __init__(
        self,
        schema: str | Mapping[str, Any] | list[Any] | None = None,
        shape: type[T] | None = None,
        *,
        subject: Subject = "topic",
        register: bool = True,
    ) -> None:
        super().__init__(schema, shape, subject, register)
        self.shape = shape
        self._json: Json = Json(shape)  # it refuses a type that does not declare its fields
        self._model = pydantic.TypeAdapter(shape) if shape and mentions_pydantic(shape) else None

    def _plain(self, value: T, *, is_key: bool) -> Any:
        order: Any = "deterministic" if is_key else None
        return msgspec.to_builtins(value, builtin_types=_AVROS_OWN, order=order, enc_hook=_fields)

    def _typed(self, read: Any) -> Any:
        if self._model is not None:
            return self._model.validate_python(read)
        return read if self.shape is None else msgspec.convert(read, self.shape, dec_hook=_model)

    def _from_json(self, value: Any) -> Any:
        if self.shape is not None:
            return self._json.deserialize(msgspec.json.encode(value))
        if isinstance(value, dict) and (fields := self._format.fields) is not None:
            return {name: part for name, part in value.items() if name in fields}
        return value

    def _as_written(self, data: bytes, context: SerdeContext) -> Any:
        return self._read(self._formats.AvroFormat(None), data, context)

    def _former_names(self) -> set[str]:
        return self._format.aliases  # type: ignore[no-any-return]


class Protobuf(SchemaSerde[T]):
    """A serde for Protobuf messages, with its schemas in the application's Schema Registry.

    A record is refused if it was written as a message of another name. The package may differ.

    Args:
        message_type: A message class that protoc has generated.
        subject: As for `Avro`.
        register: As for `Avro`. The files that the message imports are registered too.

    Raises:
        TopologyError: It is no message class, or another argument is unfit.
    """

    _family, _format_name = "protobuf", "ProtobufFormat"

    def __init__(
        self, message_type: type[T], *, subject: Subject = "topic", register: bool = True
    ) -> None:
        super().__init__(message_type, message_type, subject, register)

    def _plain(self, value: T, *, is_key: bool) -> Any:
        return value

    def _typed(self, read: Any) -> Any:
        return read

    def _from_json(self, value: Any) -> Any:
        return self._format.from_json(value)

    def _fault_as_writer(self, *, is_key: bool) -> str | None:
        if is_key and self._format.has_map():
            return "has a map field, so equal keys would get different bytes; use a key without one"
        return None


class JsonSchema(SchemaSerde[T]):
    """A serde for JSON that fits a JSON Schema, which is in the application's Schema Registry.

    Args:
        schema: The schema, as JSON text or parsed. Values are validated against it, both when they
            are written and when they are read. Without one, the serde validates each value against
            the schema that it was written with, and cannot write.
        shape: The type to read the JSON as, as for `Json`.
        subject: As for `Avro`. The record's name is the schema's `title`.
        register: As for `Avro`.

    Attributes:
        shape: The type that was given, or None.

    Raises:
        TopologyError: The schema is not valid, or another argument is unfit.
    """

    _family, _format_name = "json schema", "JsonFormat"

    def __init__(
        self,
        schema: str | Mapping[str, Any] | None = None,
        shape: type[T] | None = None,
        *,
        subject: Subject = "topic",
        register: bool = True,
    ) -> None:
        super().__init__(schema, shape, subject, register)
        self.shape = shape
        self._keys: Json = Json(shape, sort_keys=True)
        self._values: Json = Json(shape)._keeping_order()

    def _plain(self, value: T, *, is_key: bool) -> Any:
        return msgspec.json.decode((self._keys if is_key else self._values).serialize(value))

    def _typed(self, read: Any) -> Any:
        return self._values.deserialize(read)

    def _from_json(self, value: Any) -> Any:
        return value

    def _as_written(self, data: bytes, context: SerdeContext) -> Any:
        return msgspec.json.decode(data[_PREFIX_BYTES:])


def fault_as_writer(serde: ContextSerde, *, is_key: bool) -> str | None:
    """Says why a Schema Registry's serde cannot write keys, or values, if it cannot."""
    return serde._fault_as_writer(is_key=is_key) if isinstance(serde, SchemaSerde) else None


def _fields(value: object) -> Any:
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True)
    if (plain := plain_scalar(value)) is not value:
        return plain
    raise TypeError(f"Avro has no form for a {type(value).__name__}")


def _model(shape: Any, read: Any) -> Any:
    """Reads a pydantic model that is a field of a type which msgspec reads."""
    return shape.model_validate(read)
