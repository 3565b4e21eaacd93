"""Commands for a guest's shell that take its second CPU offline and bring it back."""

_SWITCH = "/sys/devices/system/cpu/cpu1/online"
_STILL_STOPPING = "dmesg | grep -E 'CPU1(: off| may not have stopped)' | tail -n 1 | grep -q may"

CPU1_OFF = f"echo 0 >{_SWITCH}"
# RISC-V Linux does not wait for the firmware to stop a hart. If the host has delayed that vCPU,
# Linux logs so, and the firmware refuses a start until it is done. Any other refusal is a failure.
CPU1_ON = f"(until echo 1 >{_SWITCH}; do {_STILL_STOPPING} || exit; sleep 0.1; done)"
