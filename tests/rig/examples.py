"""Finds every tracer that our help, documents, headers and messages print as an example."""

import json
import re
import shlex

from .process import CHECKOUT
from .vmm import VMM, VMMCTL, run

LISTS = {"--trace": "functions", "--graph": "graph", "--exclude": "exclude", "--show": "show",
         "--by": "by"}
TEXTS = {"--if": "if", "--hist": "hist"}
SWITCHES = {"--ret": "ret", "--stack": "stack", "--count": "count"}
START = re.compile(r"--trace[ =]+(?=\S)|vmmctl (?:--\S+ \S+ )*trace (?=[^-])")
# Capitals stand for the user's own names.
PLACEHOLDER = re.compile(r"[A-Z]|^$")


def printed(page, heading):
    """The first shell block under a heading that begins like this."""
    text = (CHECKOUT / page).read_text()
    return re.search(rf"^## {heading}.*?^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[1]


def commands_of_page(text):
    """The lines of its code blocks, and what it has in backquotes. Man pages are made of these."""
    pieces = text.replace("\\\n", " ").split("```")
    return [*(line for block in pieces[1::2] for line in block.splitlines()),
            *(span for prose in pieces[::2] for span in prose.replace("\n", " ").split("`")[1::2])]


def commands_of_source(text):
    """Commands in comments, and hints in messages. Help texts are taken from the programs."""
    hints = re.findall(r'^[^"\n]*"(?!  vmm).*(?:such as|--trace) '
                       r"'?([a-z*][a-z0-9_:*]*[a-z0-9*])", text, re.MULTILINE)
    return [*re.findall(r"^ \*\s+(vmm .*)", text, re.MULTILINE),
            *(f"--trace '{hint}'" for hint in hints if "_" in hint)]


def commands():
    for program in VMM, VMMCTL:
        yield from re.findall(r"^  vmm.*", run("--help", program=program).stdout, re.MULTILINE)
    for page in CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")):
        yield from commands_of_page(page.read_text())
    for folder in "proto", "vmm", "tools":
        for source in sorted((CHECKOUT / folder).rglob("*.[ch]")):
            yield from commands_of_source(source.read_text())


def tracers_of(command):
    """As tracer.attach takes them, less what changes the guest or ends the tracer."""
    if '"functions"' in command:
        tracer = json.loads(command)["params"]
        return [{key: value for key, value in tracer.items() if key != "limit"}]
    start = START.search(command)
    words = ["--trace", *shlex.split(command[start.end():], comments=True)] if start else []
    tracers = []
    for word, value in zip(words, [*words[1:], ""]):
        if word == "--trace":
            tracers.append({})
        if word in LISTS:
            tracers[-1].setdefault(LISTS[word], []).append(value)
        elif word in TEXTS:
            tracers[-1][TEXTS[word]] = value
        elif word in SWITCHES:
            tracers[-1][SWITCHES[word]] = True
    return [tracer for tracer in tracers if not PLACEHOLDER.search(tracer["functions"][0])]


def printed_tracers():
    found = {json.dumps(tracer): tracer for command in commands() for tracer in tracers_of(command)}
    return list(found.values())
