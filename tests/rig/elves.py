"""ELF and PE files around stock kernels, made by the compilers and binutils."""

import re
import struct
import subprocess

from guest_images import initramfs

from . import images

# Where the made-up files are linked. No guest has its kernel there.
BASE = 0xffff_ffff_8800_0000


def tool(kernel, name, *arguments, **options):
    program = initramfs.COMPILER[kernel.arch].removesuffix("gcc") + name
    return subprocess.run([program, *map(str, arguments)], stdout=subprocess.PIPE, text=True,
                          check=True, **options).stdout


def vmlinux_of(kernel, folder):
    """A bzImage has its vmlinux inside. An Image is linked into one, in two sections."""
    image, vmlinux = kernel.vmlinuz.read_bytes(), folder / "vmlinux"
    if kernel.arch == "x86_64":
        start, size = struct.unpack_from("<2I", image, 0x248)
        payload = image[(image[0x1f1] + 1) * 512 + start:][:size - 4]
        subprocess.run(["zstd", "-qdo", vmlinux], input=payload, check=True)
        return vmlinux
    source = (f'.text\n.incbin "{kernel.vmlinuz}", 0, 0x100000\n'
              f'.data\n.incbin "{kernel.vmlinuz}", 0x100000\n')
    tool(kernel, "gcc", "-nostdlib", "-static", "-xassembler", "-", "-o", vmlinux, input=source,
         *(f"-Wl,{flag}" for flag in (f"-Ttext={BASE:#x}", f"-Tdata={BASE + 0x100000:#x}",
                                      "--build-id=none", "-e0")))
    return vmlinux


def unified_image(folder, **sections):
    """As one is put together without ukify, less the stub's code."""
    (folder / "stub").write_bytes(bytes(64))
    subprocess.run(["x86_64-linux-gnu-ld", "-mi386pep", "--subsystem=10", "--image-base=0", "-e0",
                    "-bbinary", "stub", "-o", "stub.efi"], cwd=folder, check=True)
    flags = []
    for number, (name, data) in enumerate(sections.items(), 1):
        (folder / name).write_bytes(data)
        flags += [f"--add-section=.{name}={name}", f"--change-section-vma=.{name}={number << 28}"]
    subprocess.run(["x86_64-linux-gnu-objcopy", *flags, "stub.efi", "unified.efi"], cwd=folder,
                   check=True)
    return folder / "unified.efi"


def build_id_of(guest, module=None):
    """As the guest's sysfs has it."""
    notes = f"/sys/module/{module}/notes/.note.gnu.build-id" if module else "/sys/kernel/notes"
    return re.search("03000000474e5500(.{40})", "".join(guest.out(f"xxd -p {notes}").split()))[1]


def line_of(source, word):
    [number] = [number for number, line in enumerate(source.splitlines(), 1)
                if f"/* {word} */" in line]
    return number


def types_as_c(kernel, folder):
    """All of an uncompressed kernel's types, as libbpf writes them."""
    image = kernel.vmlinuz.read_bytes()
    (folder / "btf").write_bytes(image[slice(*images.find_btf(image))])
    subprocess.run(["cc", "-xc", "-", "-lbpf", "-o", folder / "dump"], text=True, check=True,
                   input="""
        #include <bpf/btf.h>
        #include <stdio.h>
        static void print(void *unused, const char *format, va_list more) { vprintf(format, more); }
        int main(void)
        {
            struct btf *btf = btf__parse_raw("btf");
            struct btf_dump *dump = btf_dump__new(btf, print, NULL, NULL);
            for (unsigned int id = 1; id < btf__type_cnt(btf); id++)
                btf_dump__dump_type(dump, id);
        }""")
    return subprocess.run(["./dump"], cwd=folder, stdout=subprocess.PIPE, text=True,
                          check=True).stdout


def made_up_vmlinux(kernel, tree, source, offsets, build_id, compiler=None, flags=()):
    """Debuginfo that claims to be the kernel's. `source` becomes mm/made_up.c.

    `offsets` says how far behind _stext the guest has each of its functions that matter.
    """
    for path, text in ("init/main.c", "void start_kernel(void) {}\n"), ("mm/made_up.c", source):
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_text(text)
    subprocess.run([*(compiler or [initramfs.COMPILER[kernel.arch]]), "-c", "-O2", "-g", "-w",
                    "-ffunction-sections", "-fno-asynchronous-unwind-tables", *flags,
                    "init/main.c", "mm/made_up.c"], cwd=tree, check=True)
    places = "".join(f".{name} {BASE + offset:#x} : SUBALIGN(4) {{ *(.text.{name}) }}\n"
                     for name, offset in sorted(offsets.items(), key=lambda item: item[1]))
    (tree / "script").write_text(
        f"SECTIONS {{ _stext = {BASE:#x};\n{places}"
        f".text {BASE + (64 << 20):#x} : {{ *(.text*) }} }}")
    tool(kernel, "ld", "-T", "script", f"--build-id=0x{build_id}", "--no-warn-rwx-segments",
         "main.o", "made_up.o", "-o", "vmlinux", cwd=tree)
    return tree / "vmlinux"


def made_up_module(kernel, path, source, build_id):
    path.with_suffix(".c").write_text(source)
    tool(kernel, "gcc", "-O2", "-g", "-r", "-nostdlib", f"-Wl,--build-id=0x{build_id}",
         path.with_suffix(".c").name, "-o", path.name, cwd=path.parent)
    return path
