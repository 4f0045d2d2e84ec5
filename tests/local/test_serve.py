import subprocess
import sys
from pathlib import Path

import pytest
import requests

from nakadipy import SettingsError
from nakadipy.local import LocalNakadi


def test_serve_takes_its_tokens_from_a_file_and_a_limit(command):
    Path("tokens").write_text("secret-1\n\nsecret-2\n")
    options = ["--port", "0", "--event-type", "e", "--token-file", "tokens", "--max-bytes", "1"]
    broker = command.start("serve", *options)
    url = broker.wait_for_log("listening")["url"] + "/event-types/e/events"
    statuses = [
        requests.post(url, json=[{}], headers={"Authorization": f"Bearer {token}"}).status_code
        for token in ("other", "secret-2")
    ]
    assert statuses == [401, 200]
    broker.wait_for_log("forgets its oldest events")
    broker.popen.terminate()
    assert (broker.code, "secret" in broker.err) == (0, False)


@pytest.mark.parametrize(("content", "complaint"), [(None, "cannot read"), ("\n", "no token")])
def test_a_useless_token_file_never_means_an_open_door(command, content, complaint):
    if content is not None:
        Path("tokens").write_text(content)
    process = command.run("serve", "--port", "0", "--token-file", "tokens")
    assert (process.code, complaint in process.err) == (2, True)


def test_a_broker_without_schemas_does_not_import_the_validator():
    program = (
        "import sys; from nakadipy.local import LocalNakadi\n"
        "with LocalNakadi() as n: n.create_event_type('e'); n.publish('e', [{}])\n"
        "assert 'jsonschema' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


@pytest.mark.parametrize("port", [-1, 65536])
def test_a_port_that_cannot_exist_is_refused(port):
    with pytest.raises(SettingsError, match=rf"cannot listen on 127.0.0.1 port {port}: .*0-65535"):
        LocalNakadi(port=port)
