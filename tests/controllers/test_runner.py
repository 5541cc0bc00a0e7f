"""The HTTP session that kopf is given."""

import asyncio

import aiohttp
import pytest

from leafwise.cluster.server import Credentials
from leafwise.controllers.runner import _session


async def fetch(body):
    """From a server that promises two bytes."""

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n" + body)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        unset = dict.fromkeys(Credentials.__annotations__)
        found = Credentials(**unset | {"server": url, "authorization": ""})
        async with _session(found).aiohttp_session as session, session.get(url) as response:
            return await response.json()


def test_an_answer_that_is_cut_short_is_a_lost_connection_which_kopf_retries():
    assert asyncio.run(fetch(b"{}")) == {}
    with pytest.raises(aiohttp.ClientConnectionError):
        asyncio.run(fetch(b"{"))
