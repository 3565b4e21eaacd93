"""The serial console of a guest that vmm launches."""

import re
import signal
import time

import rig


@rig.on_kernels("x86_64-trixie", long=["x86_64-trixie-backports", "arm64-trixie", "riscv64-trixie"])
def test_no_character_is_lost_while_vmm_gets_no_time(kernel):
    """The kernel gives its serial port only milliseconds to take each one."""
    lines, filler = 400, "0123456789" * 7
    with rig.LaunchedGuest(kernel, append="printk.devkmsg=on", run=(
            f"for n in $(seq {lines}); do echo '<2>line' $n {filler} >/dev/kmsg; done; "
            "sleep 1")) as guest:
        guest.vmm.out.expect("line 1 ")
        guest.vmm.send_signal(signal.SIGSTOP)
        time.sleep(1)
        guest.vmm.send_signal(signal.SIGCONT)
        assert guest.vmm.wait() == 0
        shown = re.findall(rf"line (\d+) {filler}\s", guest.vmm.stdout)
    assert shown == [str(number + 1) for number in range(lines)]
