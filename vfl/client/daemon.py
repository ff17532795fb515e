"""`vfl client`."""

from vfl.client.scoring import score
from vfl.client.training import train
from vfl.config.party import ClientConfig
from vfl.party.daemon import Daemon
from vfl.wire.federation_pb2 import Job


class Client(Daemon[ClientConfig]):
    def __init__(self, config: ClientConfig) -> None:
        super().__init__(config, "client", {Job.TRAINING: train, Job.SCORING: score})
