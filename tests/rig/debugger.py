"""Stops an emulated guest at an exact instruction, through QEMU's gdbstub."""

import re
import socket

from .process import DEADLINE, RigError


def hang_up(stub):
    """Returns when QEMU has noticed. Until then, it tells vmm that a debugger is connected."""
    stub.settimeout(DEADLINE)
    stub.shutdown(socket.SHUT_WR)
    while stub.recv(4096):
        pass


class Debugger:
    """It is connected only within a method, since vmm leaves a guest with a debugger alone."""

    def __init__(self, guest):
        self._path = str(guest.folder / "gdb")
        guest.monitor.human(f"gdbserver unix:{self._path},server=on,wait=off")
        guest.monitor.call("stop")

    def run_to(self, address):
        self._send(f"Z1,{address:x},1", "c", f"z1,{address:x},1")

    def step(self):
        self._send("s")

    def _send(self, *packets):
        with socket.socket(socket.AF_UNIX) as stub:
            stub.settimeout(DEADLINE)
            stub.connect(self._path)
            for packet in packets:
                stub.sendall(f"${packet}#{sum(packet.encode()) % 256:02x}".encode())
                reply = b""
                while not re.search(rb"#\w\w", reply):
                    reply += (data := stub.recv(4096))
                    if not data:
                        raise RigError(f"the gdbstub hung up after {packet}")
                stub.sendall(b"+")
            hang_up(stub)
