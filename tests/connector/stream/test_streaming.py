import gzip
import ssl
import tracemalloc
import zlib

import pytest
import trustme

import nakadipy
from nakadipy import HttpConnector, Settings, StreamParameters
from nakadipy.connector.stream.batches import parse_line
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, ScriptedNakadi, chunk, cut, end, line, stream
from tests.helpers.waiting import failure_of


def connector(url, *, settings=None, **options):
    settings = Settings(nakadi_host=url, subscription_id=SUBSCRIPTION, **settings or {})
    return HttpConnector(settings, **options)


def offsets(batches):
    return [batch.cursor.offset for batch in batches]


def test_alone_it_yields_batches_and_commits_only_when_told(server):
    closing = line(2, [], note="Stream timeout reached")
    server.streams.answer(stream(line(1), line(1, []), line(2), closing))
    with connector(server.url) as nakadi, nakadi.batches() as batches:
        first, second = batches
        assert server.committed == []
        batches.commit(second)
    assert (first.events(), first.events(bytes)) == ([{"n": 1}], [b'{"n":1}'])
    assert server.committed == [("stream-1", "2")]


def test_a_broken_connection_is_an_error_and_an_interruption_is_not(server):
    server.streams.answer(stream(line(1), cut), stream(line(1)))
    with connector(server.url) as nakadi:
        with nakadi.batches() as batches, pytest.raises(nakadipy.ConnectionFailedError):
            list(batches)
        with nakadi.batches() as batches:
            next(iter(batches))
            batches.interrupt()
            assert list(batches) == []


def test_iteration_cannot_be_resumed_past_a_bad_line(server):
    server.streams.answer(stream(b"garbage\n", line(2), end))
    with connector(server.url) as nakadi, nakadi.batches() as batches:
        with pytest.raises(nakadipy.UnparsableBatchError):
            list(batches)
        assert list(batches) == []


def test_a_20_megabyte_line_is_within_the_default_limit(server):
    events = [{"n": n, "pad": "x" * 999_000} for n in range(20)]
    server.streams.answer(stream(line(19, events), end))
    with connector(server.url) as nakadi, nakadi.batches() as batches:
        assert [batch.events() for batch in batches] == [events]


def test_a_line_over_the_limit_ends_the_client_after_the_lines_before_it(server, start):
    server.streams.answer(stream(line(1) + line(2, [{"pad": "x" * 2000}])))
    client = start(Recorder(), max_line_bytes=2000, on_error="retry")
    error = failure_of(client, nakadipy.LineTooLongError)
    assert "2,000 bytes" in str(error)
    assert "NAKADION_MAX_LINE_BYTES" in str(error)
    assert server.committed == [("stream-1", "1")]


@pytest.mark.parametrize("filler", [b"x", b" ", b"\n"])
def test_a_gzip_bomb_is_refused_in_bounded_memory(server, filler):
    deflater = zlib.compressobj(9, wbits=31)
    head, block = (
        deflater.compress(filler * 10**7) + deflater.flush(zlib.Z_FULL_FLUSH) for _ in range(2)
    )
    ten_gigabytes = chunk(head + block * 1000)
    server.streams.answer(stream(lambda exchange: exchange.write(ten_gigabytes), gzip=True))
    settings = {"max_line_bytes": 4_000_000}
    with connector(server.url, settings=settings) as nakadi, nakadi.batches() as batches:
        tracemalloc.start()
        try:
            with pytest.raises(nakadipy.LineTooLongError):
                list(batches)
            assert tracemalloc.get_traced_memory()[1] < 8_000_000
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("event_class", [dict, bytes])
def test_absurd_nesting_is_a_clear_error(server, start, event_class):
    nested = b'{"n":' + b"[" * 10**6 + b"]" * 10**6 + b"}"
    server.streams.answer(stream(line(7).replace(b'{"n":7}', nested)))
    error = failure_of(start(Recorder(), event_class=event_class), nakadipy.UnparsableBatchError)
    assert "offset 7 is not a batch: it is nested too deeply" in str(error)


def test_corrupt_gzip_is_a_network_fault(server, start, logs):
    def corrupt(exchange):
        exchange.write(chunk(gzip.compress(line(1))[:10] + b"\xff" * 50))

    server.streams.answer(stream(corrupt, gzip=True), stream(line(1)))
    start(Recorder())
    server.commits.wait_for(1)
    assert logs.reasons == ["connection_lost"]


@pytest.fixture
def secure(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ScriptedNakadi(tls=context) as scripted:
        scripted.streams.answer(then=stream(line(1)))
        yield scripted


def test_a_private_ca_is_trusted_through_the_usual_variable(secure, start, monkeypatch, logs):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "ca.pem")
    client = start(Recorder(), nakadi_host=secure.url)
    secure.commits.wait_for(1)
    client.stop()
    assert client.join(20)
    assert logs.reasons == ["stopping"]


def test_a_private_ca_can_be_given_in_code(secure):
    with connector(secure.url, verify="ca.pem") as nakadi, nakadi.batches() as batches:
        assert next(iter(batches)).cursor.offset == "1"


def test_an_untrusted_certificate_names_the_remedy(secure):
    with (
        connector(secure.url) as nakadi,
        pytest.raises(nakadipy.CertificateError, match="REQUESTS_CA_BUNDLE"),
    ):
        nakadi.read(SUBSCRIPTION, StreamParameters())


def test_a_missing_ca_file_is_named(secure):
    with (
        connector(secure.url, verify="nowhere.pem") as nakadi,
        pytest.raises(nakadipy.CertificateError, match="nowhere"),
    ):
        nakadi.read(SUBSCRIPTION, StreamParameters())


@pytest.mark.parametrize(
    "options",
    [
        {"verify": "empty.pem"},
        {"verify": "ca.pem", "cert": "empty.pem"},
        {"verify": "ca.pem", "cert": "."},
        {"verify": "ca.pem", "cert": ("client.pem", "other.key")},
    ],
)
def test_an_unusable_certificate_file_is_not_taken_for_an_outage(secure, tmp_path, options):
    (tmp_path / "empty.pem").touch()
    authority = trustme.CA()
    authority.issue_cert("client").cert_chain_pems[0].write_to_path("client.pem")
    authority.issue_cert("other").private_key_pem.write_to_path("other.key")
    with connector(secure.url, **options) as nakadi, pytest.raises(nakadipy.CertificateError):
        nakadi.read(SUBSCRIPTION, StreamParameters())


def test_a_malformed_proxy_url_is_a_settings_error_without_its_password(server):
    with (
        connector(server.url, proxies={"http": "http://me:hunter2@127.0.0.1:port"}) as nakadi,
        pytest.raises(nakadipy.SettingsError, match="proxy") as caught,
    ):
        nakadi.batches()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("bypass", [False, True])
def test_proxy_variables_are_honoured(server, monkeypatch, bypass):
    with ScriptedNakadi() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if bypass else "")
        proxy.streams.answer(stream(line("proxied"), end))
        server.streams.answer(stream(line("direct"), end))
        with connector(server.url) as nakadi, nakadi.batches() as batches:
            assert offsets(batches) == ["direct" if bypass else "proxied"]


def test_a_proxys_password_stays_out_of_errors(server):
    with ScriptedNakadi(listening=False) as dead:
        proxies = {"http": dead.url.replace("//", "//me:hunter2@")}
        with (
            connector(server.url, proxies=proxies) as nakadi,
            pytest.raises(nakadipy.ConnectionFailedError, match="the proxy failed") as caught,
        ):
            nakadi.read(SUBSCRIPTION, StreamParameters())
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("before", "events"),
    [
        (rb'"\u0065vents"', [rb'{"a":"\ud800"}', b'{"events":1}']),
        (rb'"info":{"events":{"a":"\ud800"}},"events"', [rb'{"a":"\ufffd"}']),
    ],
)
def test_a_line_with_half_a_surrogate_pair_gives_its_events_as_they_were_sent(before, events):
    cursor = b'{"event_type":"e","partition":"0","offset":"1","cursor_token":"t"}'
    batch = parse_line(b'{"cursor":%b,%b:[%b]}' % (cursor, before, b",".join(events)))
    assert batch.events(bytes) == events
