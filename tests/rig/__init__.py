"""What tests use to boot guests and run vmm. DEVELOPERS.md has the tour."""

from . import bpf
from .control import Client, RpcError
from .emulators import qemu10
from .guest import Guest, GuestLost, log_problems
from .kernels import ALL, FLAVOURS, ONE_PER_CPU, Kernel, all_kernels, each_cpu, on_kernels
from .kvm import KVM_HOST, KvmGuest, kvm_host
from .process import BUILD, CHECKOUT, DEADLINE, Process, RigError, listens, wait_until
from .qemu import Monitor, PlainGuest
from .restored import RestoredGuest, debian_guest
from .vmm import VMM, VMMCTL, LaunchedGuest, Vmm, of_type, parse_jsonl, read_jsonl, run

__all__ = [
    "ALL", "BUILD", "CHECKOUT", "Client", "DEADLINE", "FLAVOURS", "Guest", "GuestLost", "KVM_HOST",
    "Kernel", "KvmGuest", "LaunchedGuest", "Monitor", "ONE_PER_CPU", "PlainGuest", "Process",
    "RestoredGuest", "RigError", "RpcError", "VMM", "VMMCTL", "Vmm", "all_kernels", "bpf",
    "debian_guest", "each_cpu", "kvm_host", "listens", "log_problems", "of_type", "on_kernels",
    "parse_jsonl", "qemu10", "read_jsonl", "run", "wait_until",
]
