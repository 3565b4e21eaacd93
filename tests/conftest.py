"""Fixtures and hooks for all tests. The API that they use is in rig/."""

import contextlib
import os
import signal

import pytest

import rig
from rig import cores, process, restored

# These mostly wait, and so run beside the files that have the cores.
WAITING_FILES = """
    wait leases machine_attach shared_socket libvirt via_holder reports idle_guest
""".split()
# The slow files come first, so that no worker is left alone with one at the end. Files that wait
# are kept apart, and so are the two with emulated hosts, which suffer most from each other.
FIRST_FILES = """
    kvm wait boot_disk self_patching leases answers hung machine_attach trace everything
    shared_socket qemu_kvm endings reports sharing attach libvirt inspect_states inspect via_holder
    machine events bpf_tools dump syscalls tracers idle_guest exec backtraces stacks killed hostile
    accounting user_memory debian threads nested snapshots hotplug values
""".split()


def pytest_configure(config):
    os.environ.pop("DEBUGINFOD_URLS", None)
    stack = contextlib.ExitStack()
    stack.enter_context(restored.run_folder())
    config.add_cleanup(stack.close)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Files go to the workers in this order."""
    for item in items:
        usual = item.get_closest_marker("usually_on")
        if usual and not item.callspec.params["kernel"].startswith(usual.args):
            item.add_marker(pytest.mark.long)
    rank = {f"test_{name}": number for number, name in enumerate(FIRST_FILES)}
    items.sort(key=lambda item: rank.get(item.path.stem, len(rank)))


@pytest.fixture(scope="session", autouse=True)
def default_signals_for_children():
    """`nohup` and a script's `&` have signals ignored. Children inherit that, but no handler."""
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="module", autouse=True)
def turn_on_a_core(request):
    """Guests that share a core spin for each other, which costs more than waiting for a turn.

    The light files at the end would leave their cores idle for much of one.
    """
    name = request.path.stem.removeprefix("test_")
    is_light = name not in FIRST_FILES and request.config.getoption("markexpr") == "not long"
    with contextlib.nullcontext() if is_light or name in WAITING_FILES else cores.turn():
        before = os.times()
        yield
        *cpu, wall = (now - then for now, then in zip(os.times(), before))
    with open(rig.BUILD / "file-times", "a") as times:
        print(f"{wall:.0f} s, {sum(cpu):.0f} s of CPU: {request.path.name}", file=times)


@pytest.fixture(scope="module")
def kernel(request):
    """Chosen by @rig.all_kernels, @rig.each_cpu or @rig.on_kernels(); otherwise a quick one."""
    return rig.Kernel(getattr(request, "param", "arm64-trixie"))


@pytest.fixture(scope="module")
def shared_guest(kernel):
    """One guest for all the tests of a file that use this kernel. Leave it as you found it."""
    with rig.RestoredGuest(kernel) as guest:
        yield guest


@pytest.fixture(autouse=True)
def close_processes():
    """Ends what a test started and left. Fixtures of wider scope are set up before this one."""
    older = list(process.running)
    process.recent.clear()
    yield
    for started in reversed(list(process.running)):
        if started not in older:
            started.close()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """Adds the consoles and vmm's messages to the report of a failure."""
    report = (yield).get_result()
    if report.failed:
        for started in (process.recent + process.running)[-4:]:
            report.sections.append((started.name, started.report()))


def pytest_runtest_logreport(report):
    """Names a failure at once: a run that is cut short never prints its summary."""
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        reason = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
        print(f"\nFAILED {report.nodeid}: {reason[:300]}", flush=True)


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["kernels"] = rig.Kernel.used


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    rig.Kernel.used.update(getattr(node, "workeroutput", {}).get("kernels", {}))


def pytest_terminal_summary(terminalreporter):
    """The cache holds whatever Debian had when it was filled, so a run says what it tested."""
    for name, release in sorted(rig.Kernel.used.items()):
        terminalreporter.line(f"kernel {name}: {release}")
