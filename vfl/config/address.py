"""Network addresses, written as host:port."""

import re
from typing import Annotated

from pydantic import AfterValidator


def host_and_port(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})", address)
    if not found or int(found[3]) > 65_535:
        raise ValueError(f"{address!r} is not host:port, such as example.org:8443")
    return found[1] or found[2], int(found[3])


def _address(text: str) -> str:
    host_and_port(text)
    return text


def _endpoint(text: str) -> str:
    return _address(f"127.0.0.1:{text}" if text.isdigit() else text)


Address = Annotated[str, AfterValidator(_address)]
Endpoint = Annotated[str, AfterValidator(_endpoint)]  # a port alone is on loopback
