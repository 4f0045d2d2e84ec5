from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, Literal, NamedTuple, TypedDict, TypeVar

import msgspec
import pydantic
import pytest

from nakadipy import AfterBatchAction, EventDecodeError, Handler, SettingsError
from tests.helpers.scripted import line, stream
from tests.helpers.waiting import failure_of

T = TypeVar("T")
WIRE = b'{"n":1, "at":"2013-01-01T00:00:00Z","price":1.50,"s":"\\u00e9"}'
AT = datetime(2013, 1, 1, tzinfo=UTC)


@dataclass
class AsDataclass:
    n: int
    at: datetime


class AsStruct(msgspec.Struct):
    n: int
    at: datetime


class AsTypedDict(TypedDict):
    n: int


class AsModel(pydantic.BaseModel):
    n: int
    at: datetime


class OtherModel(pydantic.BaseModel):
    kind: Literal["other"]


class Collector(Handler[T]):
    def handle(self, events, info):
        self.events = events
        return AfterBatchAction.STOP


@pytest.fixture
def deliver(server, start):
    def run(handler, wire=WIRE, **options):
        server.streams.answer(stream(line(1).replace(b'{"n":1}', wire)))
        return start(handler, **options)

    return run


@pytest.mark.parametrize(
    ("event_class", "expected"),
    [
        (AsDataclass, AsDataclass(1, AT)),
        (AsStruct, AsStruct(1, AT)),
        (AsTypedDict, {"n": 1}),
        (AsModel, AsModel(n=1, at=AT)),
        (OtherModel | AsModel, AsModel(n=1, at=AT)),
        (bytes, WIRE),
    ],
)
def test_a_handler_gets_the_type_that_it_declares(deliver, event_class, expected):
    class Typed(Handler[event_class]):
        handle = Collector.handle

    handler = Typed()
    deliver(handler).join(20)
    assert handler.events == [expected]


def test_a_bare_handler_gets_dicts(deliver):
    class Bare(Handler):
        handle = Collector.handle

    handler = Bare()
    deliver(handler).join(20)
    assert handler.events == [{"n": 1, "at": "2013-01-01T00:00:00Z", "price": 1.5, "s": "é"}]


@dataclass
class Envelope(Generic[T]):
    data: T


class Mixin:
    pass


class Specific(Mixin, Collector[AsStruct]):
    pass


class Inherited(Specific):
    pass


class Enveloped(Collector[Envelope[T]]):
    pass


@pytest.mark.parametrize(
    ("make", "wire", "expected"),
    [
        (Inherited, WIRE, AsStruct(1, AT)),
        (Collector[AsStruct], WIRE, AsStruct(1, AT)),
        (Collector, b'{"n":1}', {"n": 1}),
        (Enveloped[AsModel], b'{"data":%b}' % WIRE, Envelope(AsModel(n=1, at=AT))),
    ],
)
def test_the_type_is_followed_through_inheritance(deliver, make, wire, expected):
    handler = make()
    deliver(handler, wire).join(20)
    assert handler.events == [expected]


def test_a_dataclass_may_hold_a_pydantic_model(deliver):
    @dataclass
    class Outer:
        data: AsModel

    handler = Collector[Outer]()
    deliver(handler, b'{"data":%b}' % WIRE).join(20)
    assert handler.events == [Outer(AsModel(n=1, at=AT))]


@pytest.mark.parametrize("event_class", [AsDataclass, AsStruct, AsTypedDict, AsModel])
def test_a_misfit_names_the_field_but_not_its_value(deliver, event_class):
    client = deliver(Collector[event_class](), WIRE.replace(b'"n":1', b'"n":"hunter2"'))
    error = failure_of(client, EventDecodeError)
    assert "at `$.n`" in str(error)
    assert "hunter2" not in str(error)
    assert error.__context__ is None


class Plain:
    pass


def generator(events, info):
    yield


class NoHandle(Handler):
    pass


class NeedsArguments(Collector):
    def __init__(self, database):
        pass


class BadHook(Collector):
    def on_tick(self, now):
        pass


@pytest.mark.parametrize(
    ("handler", "complaint"),
    [
        (Collector[Plain](), "events cannot be decoded as Plain"),
        (lambda events: None, r"call <lambda>\(events, info\)"),
        (generator, "yields"),
        (NoHandle, "is abstract"),
        (NeedsArguments, "'database'"),
        (BadHook(), r"call BadHook.on_tick\(\)"),
        ("app:Orders", "neither a Handler nor a function"),
        (None, "either a handler or a handler_factory"),
    ],
)
def test_an_unusable_handler_is_refused_before_connecting(start, handler, complaint):
    with pytest.raises(SettingsError, match=complaint):
        start(handler)


def test_what_a_failed_attempt_did_to_the_events_does_not_reach_the_next(deliver):
    seen = []

    def handle(events, info):
        seen.append(events[0].pop("n"))
        if len(seen) < 3:
            raise ValueError
        return AfterBatchAction.STOP

    assert deliver(handle).join(20)
    assert seen == [1, 1, 1]


def test_a_handler_may_be_a_named_tuple(deliver):
    class Keeping(NamedTuple):
        kept: list

        def handle(self, events, info):
            self.kept.extend(events)
            return AfterBatchAction.STOP

    handler = Keeping([])
    assert deliver(handler, b'{"n":1}').join(20)
    assert handler.kept == [{"n": 1}]


def test_a_generic_class_with_its_type_given_is_a_handler(deliver):
    @dataclass
    class Numbered:
        n: int

    kept = []

    class Keeping(Handler[T]):
        def handle(self, events, info):
            kept.extend(events)
            return AfterBatchAction.STOP

    assert deliver(Keeping[Numbered], b'{"n":1}').join(20)
    assert kept == [Numbered(1)]
