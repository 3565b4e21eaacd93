/*
 * What a tool is shown of the guest's kernel, as files and in answers to its system calls. It is a
 * copy, and outlasts that kernel.
 */
#pragma once

#include <bpf/btf.h>
#include <sys/utsname.h>

#include "vmm/linux/kernel.h"

/* The `type` in /sys/bus/event_source/devices. Bit 0 of a kprobe's `config` means its return. */
#define LIKENESS_KPROBE_TYPE 8
#define LIKENESS_UPROBE_TYPE 9

struct likeness;

struct likeness_event {
	const char *system;
	const char *name;
	uint32_t id; /* as its `id` file has it */
	int32_t syscall; /* for the system `syscalls`: the guest's number; else -1 */
};

const struct likeness_event *likeness_event(const struct likeness *likeness, uint64_t id);

/* The types as the tool sees them. Index 0 is "vmlinux", and the rest are modules'. NULL past them. */
const struct btf *likeness_types(const struct likeness *likeness, size_t index, const char **name);

/* The guest's possible CPUs. */
unsigned int likeness_cpus(const struct likeness *likeness);

/* What the tool's CLOCK_MONOTONIC shows now, and what its CLOCK_BOOTTIME adds to that. */
uint64_t likeness_now(const struct likeness *likeness);
uint64_t likeness_boot_offset(const struct likeness *likeness);

const struct utsname *likeness_uname(const struct likeness *likeness);
