"""A slow link between each party and the server: a relay on loopback that delays and paces."""

import asyncio
import threading
import time
from contextlib import suppress

from vfl.local.launcher import Launcher

ROUND_TRIP_SECONDS = 0.05
BITS_PER_SECOND = 100e6


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def arrive() -> None:
        while True:
            due, data = await in_flight.get()
            await asyncio.sleep(max(0, due - time.monotonic()))
            if not data:
                return writer.close()
            writer.write(data)

    arrivals, free = asyncio.create_task(arrive()), 0.0
    with suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            free = max(free, time.monotonic()) + 8 * len(data) / BITS_PER_SECOND
            in_flight.put_nowait((free + ROUND_TRIP_SECONDS / 2, data))
            await asyncio.sleep(max(0, free - time.monotonic() - 0.02))  # a 20 ms buffer
    in_flight.put_nowait((free, b""))
    await arrivals


class SlowLauncher(Launcher):
    """Gives the parties the relay's port in place of the server's."""

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def port(self, pid: int) -> int | None:
        target = super().port(pid)

        async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with suppress(ConnectionError):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target)
                await asyncio.gather(_carry(reader, far_writer), _carry(far_reader, writer))

        listening = asyncio.start_server(connect, "127.0.0.1", 0)
        self._relay = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        return self._relay.sockets[0].getsockname()[1]
