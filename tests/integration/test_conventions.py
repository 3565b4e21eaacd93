"""Where arguments are, against the code that each CPU's compiler makes to fetch them."""

import itertools
import re
import subprocess

import pytest

from guest_images.initramfs import COMPILER
from rig.process import BUILD

ALIGNED = "__attribute__((aligned(16)))"
# Each has a long named `first` at its start.
TYPES = {
    "one": "struct { long first; }",
    "pair": "struct { long first; int second; }",
    "padded": f"struct {{ long first; }} {ALIGNED}",
    "padded_member": f"struct {{ long first {ALIGNED}; }}",
    "padded_pair": f"struct {{ long first; char second[9]; }} {ALIGNED}",
    "nested": f"struct {{ struct {{ long first; }} {ALIGNED}; }}",
    "padded_union": f"union {{ long first; int other; }} {ALIGNED}",
    "very_padded": "struct { long first; } __attribute__((aligned(32)))",
    "wide": "union { long first; __int128 whole; }",
    "bits": "struct { long first; int flag : 1; }",
    "large": "struct { long first, rest[2]; }",
    "packed": "struct __attribute__((packed)) { long first; char gap; int off; }",
}
REGISTERS = {"x86_64": ["rdi", "rsi", "rdx", "rcx", "r8", "r9"],
             "arm64": [f"x{n}" for n in range(8)], "riscv64": [f"a{n}" for n in range(8)]}
# arm64 treats this otherwise than "padded", but their BTF is the same.
AMBIGUOUS = {"arm64": {"padded_member"}}


def source(names):
    """Functions that return the struct's first word, or the argument behind the struct."""
    lines = [f"typedef {TYPES[name]} {name};" for name in names]
    for name, before in itertools.product(names, range(10)):
        arguments = "".join(f"long a{n}, " for n in range(before)) + f"{name} it, long last"
        lines += [f"long {name}_{before}_it({arguments}) {{ return it.first; }}",
                  f"long {name}_{before}_last({arguments}) {{ return last; }}"]
    return "\n".join(lines)


def fetched_from(arch, code):
    """Follows moves, loads and stores to the result. Gives a place as `places` prints it."""
    registers = REGISTERS[arch]
    holds = {name: str(number) for number, name in enumerate(registers)}
    stack, moved = {}, 8 if arch == "x86_64" else 0

    def address(operand):
        found = re.fullmatch(r"(-?\d*)\((\w+)\)|\[(\w+)(?:, (-?\d+))?\]", operand)
        return found and (found[2] or found[3], int(found[1] or found[4] or 0))

    def read(operand):
        if not address(operand):
            return holds.get(operand)
        base, offset = address(operand)
        if base not in ("sp", "rsp"):
            return f"*{holds[base]}"
        return stack.get(offset - moved, str(len(registers) + (offset - moved) // 8))

    for operation, text in re.findall(r"^\t(\w+)\t(.*)", code.replace("%", ""), re.MULTILINE):
        operands = re.findall(r"\[.*\]|[^, ]+", text)
        if operation in ("addi", "add", "sub") and operands[:2] == ["sp", "sp"]:
            moved -= int(operands[2].lstrip("#")) * (-1 if operation == "sub" else 1)
        elif operation in ("sd", "str"):
            stack[address(operands[1])[1] - moved] = holds.get(operands[0])
        elif operation == "movq" and not address(operands[1]):
            holds[operands[1]] = read(operands[0])
        elif operation in ("mov", "mv", "ld", "ldr"):
            holds[operands[0]] = read(operands[1])
        else:
            assert operation == "jr", code
    return holds["rax" if arch == "x86_64" else registers[0]]


@pytest.mark.parametrize("arch", REGISTERS)
def test_arguments_are_where_the_compiler_fetches_them(arch, tmp_path):
    names = [name for name in TYPES if name not in AMBIGUOUS.get(arch, ())]
    (tmp_path / "f.c").write_text(source(names))
    flags = ["-O2", "-fno-ipa-icf", "-Wno-psabi", "-fcf-protection=none", "-fomit-frame-pointer"]
    for step in (["-S"], ["-g", "-shared", "-nostdlib", "-o", "f.so"]):
        subprocess.run([COMPILER[arch], *flags, *step, "f.c"], cwd=tmp_path, check=True)
    subprocess.run(["pahole", "--btf_encode_detached=f.btf", "f.so"], cwd=tmp_path, check=True)
    lines = subprocess.check_output([BUILD / "programs/places", arch, tmp_path / "f.btf"],
                                    text=True)
    ours = {name: words[-2 if name.endswith("_it") else -1]
            for name, *words in map(str.split, lines.splitlines())}
    theirs = {name: fetched_from(arch, code) for name, code in re.findall(
        r"^(\w+):\n(.*?)^\t\.size", (tmp_path / "f.s").read_text(), re.MULTILINE | re.DOTALL)}
    assert len(theirs) == 20 * len(names)
    assert ours == theirs
