"""The backtraces that a guest's own kernel prints."""

import re

FRAME = re.compile(r"^(?:\[[ \d.]+\])?(?:\s*\[<\w+>\])?\s*(\? )?([\w.]+)\+0x\w+/0x", re.MULTILINE)


def sure_frames(text):
    """The functions of /proc/PID/stack or of a log's call trace, less those that are guesses."""
    return [name for guess, name in FRAME.findall(text) if not guess]


def assert_holds_in_order(frames, expected):
    """Our hook comes between them."""
    rest = iter(frames)
    assert len(expected) >= 3 and all(name in rest for name in expected), (frames, expected)


def logged_by(guest, command):
    return guest.out(f"dmesg -c >/dev/null; {command}; dmesg -c")
