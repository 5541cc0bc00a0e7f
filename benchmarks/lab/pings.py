"""Round trips that the kernel answers and times, so that no program's wait for a core is in them."""

import socket
import struct
import time

from benchmarks.lab.marks import mark

PINGS_PER_SECOND = 100
LOST_AFTER_SECONDS = 1

_SO_TIMESTAMPNS = 35
_ECHO_REQUEST = 8


def ping(address: str, seconds: float, traffic_class: int) -> list[float]:
    """The seconds that each took. A lost one counts as LOST_AFTER_SECONDS."""
    count = round(seconds * PINGS_PER_SECOND)
    sent, trips = [], [float(LOST_AFTER_SECONDS)] * count
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as icmp:
        icmp.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        mark(icmp, traffic_class)

        def collect(wait: float) -> None:
            until = time.monotonic() + wait
            while (left := until - time.monotonic()) > 0:
                icmp.settimeout(left)
                try:
                    reply, ((_, _, stamp),), _, _ = icmp.recvmsg(128, 64)
                except TimeoutError:
                    return
                whole, nanoseconds = struct.unpack("ll", stamp)
                number = int.from_bytes(reply[-2:])
                trips[number] = whole + nanoseconds / 1e9 - sent[number]

        for number in range(count):
            checksum = 0xFFFF - (_ECHO_REQUEST << 8) - number
            sent.append(time.time())
            icmp.sendto(struct.pack("!BBHHH", _ECHO_REQUEST, 0, checksum, 0, number), (address, 0))
            collect(1 / PINGS_PER_SECOND)
        collect(0.1)
    return trips
