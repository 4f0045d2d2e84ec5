"""What people type: times, spans and offsets on the command line, and the lines of an env file."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged, one_of
from nakadipy import PartitionRange, SettingsError
from nakadipy.cli.offsets import Partition
from nakadipy.cli.times import moment_of
from nakadipy.settings.env_text import read_variables

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_TIMELINE = "001-0001-"


def _span_text(terms: list[tuple[float, str]]) -> str:
    return "".join(f"{count}{unit}" for count, unit in terms)


def a_span_is_that_long_ago(terms: list[tuple[float, str]]) -> None:
    span = sum((timedelta(**{_UNITS[unit]: count}) for count, unit in terms), timedelta())
    before, moment, after = datetime.now(UTC), moment_of(_span_text(terms)), datetime.now(UTC)
    earliest, latest = (now - min(span, now - _EPOCH) for now in (before, after))
    assert moment is not None
    assert earliest - 2 * _MILLISECOND <= moment <= latest + _MILLISECOND


def a_past_time_is_itself_to_the_millisecond(at: datetime, separator: str) -> None:
    cut = at.replace(microsecond=at.microsecond // 1000 * 1000)
    assert moment_of(at.isoformat(separator).replace("+00:00", "z")) == max(cut, _EPOCH)


def other_text_is_no_time_or_a_past_one_or_refused(text: str) -> None:
    with suppress(SettingsError):
        moment = moment_of(text)
        assert moment is None or _EPOCH <= moment <= datetime.now(UTC)


def an_offset_is_refused_or_has_its_position(wish: str) -> None:
    span = PartitionRange(
        partition="0",
        oldest_available_offset=f"{_TIMELINE}{0:018}",
        newest_available_offset=f"{_TIMELINE}{9:018}",
    )
    with suppress(SettingsError):
        target = Partition("e", span, None, "end").target(wish)
        if target != wish and wish.lower() not in ("begin", "end"):
            assert int(target.removeprefix(_TIMELINE)) == int(wish)


def our_lines_survive_those_of_others(values: list[str], foreign: str, ending: str) -> None:
    ours = {f"NAKADION_V{number}": value for number, value in enumerate(values)}
    lines = [line for name, value in ours.items() for line in (foreign, f"{name}='{value}'")]
    assert read_variables(ending.join([*lines, foreign]), "NAKADION_") == (ours, [])


def a_damaged_line_of_ours_is_read_or_reported(rest: str) -> None:
    variables, problems = read_variables(f"NAKADION_A={rest}", "NAKADION_")
    assert "NAKADION_A" in variables or problems


def _mistyped(texts: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    return damaged(texts.map(str.encode)).map(lambda data: data.decode(errors="surrogateescape"))


_TERMS = st.lists(
    st.tuples(st.integers(0, 999_999) | one_of(0.5, 1.25), one_of(*_UNITS)), min_size=1, max_size=5
)
_ZONES = one_of(UTC) | st.integers(-1439, 1439).map(lambda it: timezone(timedelta(minutes=it)))
_ANY_TIMES = st.datetimes(timezones=st.none() | _ZONES).map(datetime.isoformat)
_OFFSETS = one_of("begin", "END", "-1", "41", "9" * 19, f"{_TIMELINE}{41:018}", f"{_TIMELINE}-1")
_ENV_TEXTS = st.lists(one_of("a", " ", "#", "=", '"', "${HOME}", "$", "é"), max_size=4).map("".join)
_FOREIGN = one_of("A=1", 'A="open', "A='open", 'A="C:\\temp\\"', 'A="x\ny"', "# it's", "export A")

CHECKS = [
    check(a_span_is_that_long_ago, _TERMS),
    check(
        a_past_time_is_itself_to_the_millisecond,
        st.datetimes(max_value=datetime(2024, 1, 1), timezones=_ZONES),
        one_of("T", "t", " "),
    ),
    check(
        other_text_is_no_time_or_a_past_one_or_refused,
        _mistyped(_ANY_TIMES | _TERMS.map(_span_text) | _OFFSETS),
    ),
    check(an_offset_is_refused_or_has_its_position, _mistyped(_OFFSETS)),
    check(
        our_lines_survive_those_of_others,
        st.lists(_ENV_TEXTS, max_size=3),
        _mistyped(_FOREIGN),
        one_of("\n", "\r\n", "\r"),
    ),
    check(a_damaged_line_of_ours_is_read_or_reported, _mistyped(_ENV_TEXTS | _FOREIGN)),
]
