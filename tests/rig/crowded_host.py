"""Fills the PID namespace that it runs in with guests, and prints what --guests says of them.

Its parent is the namespace's first process, so they all end with it.
"""

import json
import os
import shutil
import subprocess

from . import Kernel, Monitor, Process, Vmm, listens, run, wait_until
from .libvirt import Libvirtd
from .process import short_folder

QEMU = shutil.which("qemu-system-aarch64")
BARE = "-nodefaults", "-display", "none", "-M", "virt", "-cpu", "cortex-a57", "-m", "32", "-S"
DOMAIN = """<domain type='qemu'><name>{}</name><memory unit='MiB'>32</memory>
<os><type arch='aarch64' machine='virt'>hvm</type></os><cpu><model>cortex-a57</model></cpu>
<devices><controller type='usb' model='none'/><memballoon model='none'/></devices></domain>"""


def start_qemus(folder):
    """Returns their processes by name. Each logs what happens on its QMP socket."""
    (folder / "kvm").symlink_to(QEMU)
    ways = {
        "absolute": [QEMU, "-qmp", f"unix:{folder}/absolute,server=on,wait=off"],
        "relative": [QEMU, "--qmp", "unix:it's a,, socket,server,nowait"],
        "proxmox": [folder / "kvm", "-chardev", f"socket,id=h,path={folder}/hmp,server=on,wait=off",
                    "-mon", "chardev=h,mode=readline", "-mon", "chardev=qmp,mode=control",
                    "-chardev", f"socket,id=qmp,path={folder}/100.qmp,server=on,wait=off,"
                    f"logfile={folder}/qmp.log"],
        "\x1b[2Jmute": [QEMU],
    }
    started = {name: Process(*words, *BARE, "-name", f"guest={name},debug-threads=on", cwd=folder)
               for name, words in ways.items()}
    subprocess.run([QEMU, *BARE, "-name", "daemon", "-daemonize", "-pidfile", "pid", "-qmp",
                    "unix:daemon,server=on,wait=off"], cwd=folder, check=True,
                   env={**os.environ, "PWD": str(folder)})
    wait_until(lambda: listens(folder / "absolute") and listens(folder / "100.qmp") and
               listens(folder / "it's a, socket", "it's a, socket"), "the QMP sockets")
    return {"daemon": int((folder / "pid").read_text()),
            **{name: process.pid for name, process in started.items()}}


def start_domains():
    daemon = Libvirtd("arm64")
    for name in "web 1", "web2":
        (daemon.folder / "domain.xml").write_text(DOMAIN.format(name))
        daemon.virsh("define", daemon.folder / "domain.xml")
    daemon.virsh("start", "--paused", "web 1")
    return daemon


def outcome(*arguments, uri):
    done = run("--guests", *arguments, env={"LIBVIRT_DEFAULT_URI": uri})
    return {"status": done.status, "stdout": done.stdout, "stderr": done.stderr}


def main():
    assert os.getppid() == 1
    folder, daemon = short_folder(), start_domains()
    pids = start_qemus(folder)
    pids["web 1"] = int((daemon.folder / "libvirt/qemu/run/web 1.pid").read_text())
    holder = Vmm("--qmp", folder / "absolute", "--wait", socket=True)
    holder.err.expect("firmware")
    launcher = Vmm("--kernel", Kernel("arm64-trixie").vmlinuz, "--backend", "qemu", "--paused",
                   socket=True)
    launcher.wait_for_socket()
    nobody = daemon.uri + "-none"
    facts = {
        "folder": str(folder), "uri": daemon.uri, "pids": pids, "launcher": launcher.pid,
        "holder": [holder.pid, str(holder.socket)], "uuid": daemon.virsh("domuuid", "web 1"),
        "json": outcome("--json", uri=daemon.uri),
        "text": outcome("--connect", daemon.uri, uri=nobody),
        "no libvirt": outcome("--json", uri=nobody),
        "wrong uri": outcome("--connect", nobody, uri=nobody),
        "dominfo": daemon.virsh("dominfo", "web 1"),
        "said on qmp": (folder / "qmp.log").read_text(),
    }
    Monitor(folder / "100.qmp").close()
    facts["said to a client"] = (folder / "qmp.log").read_text()
    print(json.dumps(facts))
    daemon.virsh("destroy", "web 1")
    for started in launcher, holder, daemon:
        started.close()
    shutil.rmtree(folder)


main()
