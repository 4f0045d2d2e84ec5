"""confluent-kafka's serializers for Avro, Protobuf and JSON Schema, behind one interface.

A format takes and gives plain values, or Protobuf's messages. Its errors never quote a value.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import fastavro
import jsonschema
import msgspec
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext, SerializationError
from fastavro.schema import SchemaParseException
from fastavro.validation import ValidationError
from google.protobuf import json_format
from google.protobuf.message import Message
from referencing.exceptions import Unresolvable

from nakadipy.kafka.errors import SchemaRegistryError
from nakadipy.kafka.protobuf_names import names_at
from nakadipy.kafka.schema_registry import IN_MEMORY
from nakadipy.support.text import printable

Coder: TypeAlias = Callable[[Any, Any], Any]
"""A serializer or deserializer. Its second argument is the result of `context_of`."""

SUBJECTS = {
    "topic": confluent.topic_subject_name_strategy,
    "record": confluent.record_subject_name_strategy,
    "topic_record": confluent.topic_record_subject_name_strategy,
}


def context_of(topic: str, is_key: bool) -> Any:
    return SerializationContext(topic, MessageField.KEY if is_key else MessageField.VALUE)


class Format(ABC):
    """One schema. Making it raises, with any exception, if the schema is not valid.

    Attributes:
        text: The schema, or None for whichever a record was written with.
        record_name: The name that the subject strategies use, if it has one.
    """

    text: str | None = None
    record_name: str | None = None

    @abstractmethod
    def writer(self, registry: Any, config: dict[str, Any]) -> Coder:
        """A serializer. It keeps one schema id, so each topic needs its own."""

    @abstractmethod
    def reader(self, registry: Any, config: dict[str, Any]) -> Coder: ...


class AvroFormat(Format):
    """An Avro schema, which has the types that it uses inside it."""

    def __init__(self, schema: Any) -> None:
        self.fields: list[str] | None = None
        self.aliases: set[str] = set()
        if schema is None:
            return
        if isinstance(schema, str) and (name := schema.strip().strip('"')).isalpha():
            schema = {"type": name}
        self.text = _text_of(schema)
        schema = json.loads(self.text)
        self._parsed: Any = fastavro.parse_schema(schema)
        self.aliases = set(_aliases_in(schema))
        if isinstance(self._parsed, dict):
            self.record_name = self._parsed.get("name")
            if "fields" in self._parsed:
                self.fields = [field["name"] for field in self._parsed["fields"]]
        IN_MEMORY.register_schema("", confluent.Schema(self.text, "AVRO"))

    def writer(self, registry: Any, config: dict[str, Any]) -> Coder:
        # Otherwise a field that the schema lacks would be dropped without a word.
        strict = {"validate.strict.allow.default": True}
        serialize = AvroSerializer(registry, self.text, conf=config | strict)

        def write(value: Any, context: Any) -> Any:
            # fastavro alone would write any object as a boolean, and a long as an int.
            try:
                fastavro.validate(value, self._parsed)
            except ValidationError as error:
                field = error.errors[0].field
                raise TypeError(
                    f"{f'`{field}`' if field else 'it'} does not fit the schema"
                ) from None
            return serialize(value, context)

        return write

    def reader(self, registry: Any, config: dict[str, Any]) -> Coder:
        deserialize = AvroDeserializer(registry, self.text, conf=config)

        def read(data: bytes, context: Any) -> Any:
            try:
                return deserialize(data, context)
            except SchemaParseException as error:  # it would cost every record of that producer
                raise SchemaRegistryError(
                    f"a record of {context.topic!r} names a schema that fastavro refuses: "
                    f"{printable(str(error), 300)}. Read the topic with a serde of your own, and "
                    "have its producers correct the schema"
                ) from None

        return read


class ProtobufFormat(Format):
    """A generated message class."""

    def __init__(self, message_type: Any) -> None:
        self._type: Any = message_type
        if not (isinstance(message_type, type) and issubclass(message_type, Message)):
            raise TypeError("it must be a message class that protoc has generated")
        self.text = self._type.DESCRIPTOR.file.serialized_pb.hex()
        self.record_name = self._type.DESCRIPTOR.full_name

    def writer(self, registry: Any, config: dict[str, Any]) -> Coder:
        return ProtobufSerializer(self._type, registry, config)  # type: ignore[no-any-return]

    def reader(self, registry: Any, config: dict[str, Any]) -> Coder:
        # With a registry it would need descriptors, which not all give, and still check no name.
        parse = ProtobufDeserializer(self._type, config)
        own = self._type.DESCRIPTOR.name
        known: dict[bytes, set[str]] = {}

        def read(data: bytes, context: Any) -> Any:
            written = SchemaId("PROTOBUF")
            prefix = data[: confluent.prefix_schema_id_deserializer(data, context, written).tell()]
            if (names := known.get(prefix)) is None:
                names = known[prefix] = _message_names(registry, written, context, config)
            # The bytes of one message mostly parse as another, but with wrong or empty fields.
            if names and own not in names:
                raise TypeError(f"it was written as the message {min(names)}, not as {own}")
            return parse(data, context)

        return read

    def from_json(self, value: Any) -> Any:
        return json_format.ParseDict(value, self._type(), ignore_unknown_fields=True)

    def has_map(self) -> bool:
        pending, seen = [self._type.DESCRIPTOR], set()
        while pending:
            seen.add(message := pending.pop())
            if message.GetOptions().map_entry:
                return True
            pending += {field.message_type for field in message.fields} - seen - {None}
        return False


class JsonFormat(Format):
    """A JSON Schema. Its reader gives the JSON as bytes, once they have been validated."""

    def __init__(self, schema: Any) -> None:
        if schema is None:
            return
        self.text = _text_of(schema)
        schema = json.loads(self.text)
        if not isinstance(schema, dict):
            raise TypeError("it must be a JSON object")
        jsonschema.validators.validator_for(schema).check_schema(schema)
        self.record_name = schema.get("title")
        IN_MEMORY.register_schema("", confluent.Schema(self.text, "JSON"))

    def writer(self, registry: Any, config: dict[str, Any]) -> Coder:
        serialize = JSONSerializer(
            self.text, registry, conf=config, json_encode=msgspec.json.encode
        )

        def write(value: Any, context: Any) -> Any:
            with _explaining_validation():
                return serialize(value, context)

        return write

    def reader(self, registry: Any, config: dict[str, Any]) -> Coder:
        validate = JSONDeserializer(
            self.text, schema_registry_client=registry, conf=config, json_decode=msgspec.json.decode
        )

        def read(data: bytes, context: Any) -> bytes:
            with _explaining_validation():
                validate(data, context)
            return confluent.prefix_schema_id_deserializer(data, context, SchemaId("JSON")).read()

        return read


def _message_names(registry: Any, written: Any, context: Any, config: dict[str, Any]) -> set[str]:
    subject = config["subject.name.strategy"](context, None)
    try:
        if written.id is None:
            schema = registry.get_schema_by_guid(str(written.guid), "serialized")
        else:
            schema = registry.get_schema(written.id, subject, "serialized")
    except ValueError:
        if registry is IN_MEMORY:  # it lacks what an earlier run wrote
            return set()
        raise
    return names_at(schema.schema_str, written.message_indexes or [0])


@contextmanager
def _explaining_validation() -> Iterator[None]:
    try:
        yield
    except SerializationError as error:
        if not isinstance(fault := error.__context__, jsonschema.ValidationError):
            raise
        raise TypeError(f"`{fault.json_path}` fails the schema's `{fault.validator}`") from None
    except Unresolvable as error:  # perhaps another server's outage, and no fault of the record
        raise SchemaRegistryError(
            f"a JSON Schema refers to {error.ref!r}, which cannot be loaded. Put that part into "
            "the schema itself"
        ) from None


def _text_of(schema: Any) -> str:
    """Text stays as it was given, since to some registries other spaces make another schema."""
    return schema.strip() if isinstance(schema, str) else json.dumps(schema, separators=(",", ":"))


def _aliases_in(part: Any) -> Iterator[str]:
    if isinstance(part, dict):
        if isinstance(aliases := part.get("aliases"), list):
            yield from aliases
        part = list(part.values())
    for inner in part if isinstance(part, list) else ():
        yield from _aliases_in(inner)
