import requests

from tests.helpers.waiting import wait_until


def test_serve_and_run_work_together_until_they_are_stopped(command):
    broker = command.start("serve", "--port", "0", "--event-type", "orders", "--partitions", "2")
    url = broker.wait_for_log("listening")["url"]
    assert url.startswith("http://127.0.0.1:")
    wanted = {"owning_application": "me", "event_types": "orders", "batch_limit": 1}
    consumer = command.start("run", "app:show", nakadi_host=url, **wanted)
    consumer.wait_for_log("stream opened")
    requests.post(f"{url}/event-types/orders/events", json=[{"n": 7}], timeout=20)
    wait_until(lambda: consumer.out == "7\n")

    taken = command.run("serve", "--port", url.rpartition(":")[2])
    assert (taken.code, "cannot listen" in taken.err) == (2, True)

    consumer.popen.terminate()
    assert consumer.code == 0
    broker.popen.terminate()
    assert broker.code == 0
