from contextlib import closing

from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.settings import KafkaSettings
from tests.helpers.distant import DistantRelay


def test_a_new_admin_is_answered_though_connecting_takes_longer_than_a_request_may(kafka):
    tp, patient = (kafka.topic("in"), 0), {"socket.connection.setup.timeout.ms": 60_000}
    with closing(DistantRelay(kafka.address, setup_secs=3.2)) as relay:
        clients = Clients(KafkaSettings(kafka_bootstrap_servers=relay.address, kafka=patient))
        with closing(Admin(clients, "admin")) as admin:
            assert admin.ends([tp]) == {tp: 0}
