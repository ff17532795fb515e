"""A daemon's log, on standard error."""

import json
import logging
from datetime import UTC, datetime


class _JsonLines(logging.Formatter):
    def __init__(self, party: str) -> None:
        super().__init__()
        self._party = party

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "party": self._party,
            "message": super().format(record),
        }
        return json.dumps(line)


def start_logging(party: str, style: str) -> None:
    text = logging.Formatter(f"%(asctime)s %(levelname)-7s {party}: %(message)s")
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(party) if style == "json" else text)
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("vfl").setLevel(logging.INFO)


def printable(text: str, limit: int = 1000) -> str:
    """Another party's words, made fit for one line of a log or a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:limit])
