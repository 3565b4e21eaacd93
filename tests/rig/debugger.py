"""Stops an emulated guest at an exact instruction, through QEMU's gdbstub."""

import contextlib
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
        self._vcpus = len(guest.monitor.call("query-cpus-fast"))
        guest.monitor.human(f"gdbserver unix:{self._path},server=on,wait=off")
        guest.monitor.call("stop")

    def run_to(self, address):
        self._send(f"Z1,{address:x},1", "c", f"z1,{address:x},1")

    def step(self):
        self._send("s")

    def number_of(self, feature, register):
        """From the description of a group of registers."""
        text = ""
        with self._connected() as ask:
            while not (found := re.search(rf'"{register}"[^>]*regnum="(\d+)"', text)):
                reply = ask(f"qXfer:features:read:{feature}:{len(text):x},400")
                if len(reply) < 2 or reply[0] not in "ml":
                    raise RigError(f"the gdbstub's {feature} has no {register}")
                text += reply[1:]
        return int(found[1])

    def set_register(self, number, value):
        """Of 64 bits, in every vCPU. QEMU lets only a client that has read its description."""
        digits = value.to_bytes(8, "little").hex()
        self._send("qXfer:features:read:target.xml:0,400",
                   *(packet for vcpu in range(self._vcpus)
                     for packet in (f"Hg{vcpu + 1:x}", f"P{number:x}={digits}")))

    def _send(self, *packets):
        with self._connected() as ask:
            for packet in packets:
                ask(packet)

    @contextlib.contextmanager
    def _connected(self):
        def ask(packet):
            stub.sendall(f"${packet}#{sum(packet.encode()) % 256:02x}".encode())
            reply = b""
            while not (whole := re.search(rb"\$([^#]*)#\w\w", reply)):
                reply += (data := stub.recv(4096))
                if not data:
                    raise RigError(f"the gdbstub hung up after {packet}")
            stub.sendall(b"+")
            return whole[1].decode()

        with socket.socket(socket.AF_UNIX) as stub:
            stub.settimeout(DEADLINE)
            stub.connect(self._path)
            yield ask
            hang_up(stub)
