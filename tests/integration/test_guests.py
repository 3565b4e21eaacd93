"""--guests, in a PID namespace that holds only the test's own QEMUs and libvirtd."""

import json
import os
import shlex
import sys

import pytest

import rig
from rig import schema


@pytest.fixture(scope="module")
def host():
    as_ourselves = ["--user", "--map-current-user"] if os.geteuid() else []
    reaper = "sh", "-c", '"$@"; exit', "sh"  # libvirt waits for its orphans to be gone
    with rig.Process("unshare", *as_ourselves, "--pid", "--fork", "--kill-child", "--mount-proc",
                     *reaper, sys.executable, "-m", "rig.crowded_host",
                     env={"PYTHONPATH": f"{rig.CHECKOUT}/tests:{rig.CHECKOUT}/tools"}) as scene:
        assert scene.wait() == 0, scene.report()
    return json.loads(scene.stdout)


def guests(outcome):
    lines = rig.parse_jsonl(outcome["stdout"])
    assert outcome["status"] == 0
    schema.check_lines(lines)
    by_name = {line.get("name"): line for line in lines}
    assert len(by_name) == len(lines)
    return by_name


def test_each_guest_is_listed_once_with_its_way(host):
    found, folder = guests(host["json"]), host["folder"]
    assert {name: guest.get("flags") for name, guest in found.items()} == {
        "web 1": ["--domain", "web 1"], "web2": ["--domain", "web2"],
        "absolute": ["--qmp", f"{folder}/absolute"], "daemon": ["--qmp", f"{folder}/daemon"],
        "relative": ["--qmp", f"{folder}/it's a, socket"],
        "proxmox": ["--qmp", f"{folder}/100.qmp"], "\x1b[2Jmute": None, None: None}
    assert {name: found[name]["pid"] for name in host["pids"]} == host["pids"]
    assert (found["web 1"]["state"], found["web 1"]["uuid"]) == ("paused", host["uuid"])
    assert found["web2"]["state"] == "stopped" and "pid" not in found["web2"]
    assert "-qmp unix:" in found["\x1b[2Jmute"]["obstacle"]
    assert (found[None]["manager"], found[None]["holder"]) == ("vmm", host["launcher"])
    assert [found["absolute"]["holder"], found["absolute"]["socket"]] == host["holder"]


def test_the_text_can_be_pasted_into_a_shell(host):
    heading, *rows = host["text"]["stdout"].splitlines()
    ways = {row[:20].strip(): shlex.split(row[heading.index("REACH"):], comments=True)
            for row in rows}
    assert ways["web 1"] == ["--domain", "web 1", "--connect", host["uri"]]
    assert ways["relative"] == ["--qmp", f"{host['folder']}/it's a, socket"]
    assert ways["absolute"] == ["--qmp", f"{host['folder']}/absolute"]
    assert len(ways) == 8 and "\x1b" not in host["text"]["stdout"]


def test_no_monitor_is_touched(host):
    assert host["said on qmp"] == "" and "QMP" in host["said to a client"]
    assert "custom monitor" not in host["dominfo"]


def test_without_libvirt_the_processes_are_still_listed(host):
    found = guests(host["no libvirt"])
    assert "web2" not in found and "--connect" in found["web 1"]["obstacle"]
    assert "only processes are listed" in host["no libvirt"]["stderr"]
    assert host["wrong uri"]["status"] == 1
    assert "cannot connect to libvirt" in host["wrong uri"]["stderr"]
