"""Kernels that lack something, made by altering an uncompressed stock Image."""

import re
import struct

BTF_HEADER = b"\x9f\xeb\x01\x00"
DIGIT_TOKENS = b"".join(b"%d\0" % digit for digit in range(10))


def find_btf(image):
    """The (start, end) of the kernel's types: the largest thing with a BTF header."""
    spans = []
    for match in re.finditer(re.escape(BTF_HEADER), image):
        header, types_at, types, strings_at, strings = struct.unpack_from("<5I", image,
                                                                          match.end())
        end = match.start() + header + strings_at + strings
        if (types_at, strings_at) == (0, types) and end <= len(image):
            spans.append((match.start(), end))
    return max(spans, key=lambda span: span[1] - span[0])


def _token_table(image):
    """The position and the 256 strings of kallsyms' table, where each digit stands for itself."""
    for match in re.finditer(re.escape(DIGIT_TOKENS), image):
        before = bytes(image[match.start() - 1024:match.start() - 1]).split(b"\0")[-ord("0"):]
        after = bytes(image[match.start():match.start() + 4096]).split(b"\0")[:256 - ord("0")]
        if after[ord("a") - ord("0"):][:3] == [b"a", b"b", b"c"] and len(after[10]) > 1:
            return match.start(), before + after
    raise ValueError("no kallsyms token table")


def _spellings(text, tokens):
    """Every sequence of tokens that gives `text`."""
    if not text:
        yield b""
    for index, token in enumerate(tokens):
        if token and text.startswith(token):
            for rest in _spellings(text[len(token):], tokens):
                yield bytes([index]) + rest


def hide_symbols(image, *entries):
    """Renames symbols, each given as its type letter and name, as in b"Tvfs_read"."""
    image = bytearray(image)
    table, tokens = _token_table(image)
    start = max(0, table - (4 << 20))
    for entry in entries:
        stored = [re.escape(bytes([len(spelling)]) + spelling)
                  for spelling in _spellings(entry, tokens)]
        match = re.compile(b"|".join(stored)).search(image, start, table)
        if not match:
            raise ValueError(f"no symbol {entry}")
        image[match.end() - 1] = ord("7")
    return bytes(image)


def without_kallsyms(image):
    """The kernel still runs, but nothing in it looks like a token table any more."""
    table, tokens = _token_table(image)
    size = sum(len(token) + 1 for token in tokens[ord("0"):])
    return image[:table] + bytes(size) + image[table + size:]


def without_btf(image):
    start, end = find_btf(image)
    return hide_symbols(image[:start] + bytes(end - start) + image[end:],
                        b"R__start_BTF", b"R__stop_BTF")


def without_ftrace(image):
    return hide_symbols(image, b"bftrace_pages_start", b"bftrace_pages", b"Tftrace_caller",
                        b"Tftrace_init", b"D__start_mcount_loc", b"D__stop_mcount_loc")


class Btf:
    """Raw BTF, and copies of it that differ in one of the ways in which a stable release does."""

    STRUCT, FUNC, DATASEC = 4, 12, 15
    # The bytes that follow a record, by its kind: once, and for each of its items.
    TAILS = {1: (4, 0), 3: (12, 0), 4: (0, 12), 5: (0, 12), 6: (0, 8), 13: (0, 8), 14: (4, 0),
             15: (0, 12), 17: (4, 0), 19: (0, 12)}

    def __init__(self, data):
        self.data = data
        header, types_at, size, strings_at = struct.unpack_from("<4I", data, 4)
        self.records = [None]  # by id: (position, kind, name, number of items)
        at = header + types_at
        while at < header + types_at + size:
            name, info = struct.unpack_from("<2I", data, at)
            name += header + strings_at
            kind, items = info >> 24 & 0x1f, info & 0xffff
            self.records.append((at, kind, data[name:data.index(0, name)].decode(), items))
            once, each = self.TAILS.get(kind, (0, 0))
            at += 12 + once + each * items

    def _find(self, kind, name):
        return next(record for record in self.records[1:] if record[1:3] == (kind, name))

    def _with_added(self, at, amount):
        value, = struct.unpack_from("<I", self.data, at)
        return self.data[:at] + struct.pack("<I", value + amount) + self.data[at + 4:]

    def with_function_renamed(self, name):
        """It loses its first letter."""
        return self._with_added(self._find(self.FUNC, name)[0], 1)

    def with_struct_grown(self, name, size):
        return self._with_added(self._find(self.STRUCT, name)[0] + 8, size)

    def with_first_member_moved(self, name):
        return self._with_added(self._find(self.STRUCT, name)[0] + 12 + 8, 8)

    def with_per_cpu_variable_moved(self, name):
        at, _, _, items = self._find(self.DATASEC, ".data..percpu")
        [place] = [place for place in range(at + 12, at + 12 + 12 * items, 12)
                   if self.records[struct.unpack_from("<I", self.data, place)[0]][2] == name]
        return self._with_added(place + 4, 8)
