"""Puts a pod's traffic class on a program's packets.

An RDMA library hands `NCCL_IB_TC` to the NIC, which writes it into each IP header. TCP programs know no such
variable, so the lab sets the same byte on their sockets.
"""

import os
import socket
from collections.abc import Mapping
from pathlib import Path

VARIABLE = "NCCL_IB_TC"


def traffic_class(environment: Mapping[str, str]) -> int:
    return int(environment.get(VARIABLE) or 0)


def mark(connection: socket.socket, value: int) -> None:
    connection.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, value)


def mark_open_sockets(value: int) -> None:
    """For a library such as gloo, which keeps its sockets to itself."""
    for descriptor in list(Path("/proc/self/fd").iterdir()):
        if descriptor.is_socket():
            with socket.socket(fileno=os.dup(int(descriptor.name))) as connection:
                if connection.family == socket.AF_INET:
                    mark(connection, value)
