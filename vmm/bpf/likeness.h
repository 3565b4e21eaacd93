/*
 * What a tool is shown of the guest's kernel, as files and in answers to its system calls. It is a
 * copy, and outlasts that kernel.
 */
#pragma once

#include <bpf/btf.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "vmm/base/buffer.h"
#include "vmm/target/target.h"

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

struct likeness *likeness_create(void);
void likeness_destroy(struct likeness *likeness);

/*
 * Appends some files to a bundle, and may wait. The first round has them all, and each later one
 * those that may have changed. The target's kernel must be running, and be the same each time.
 * What follows is valid from the end of the first round.
 */
int likeness_step(struct likeness *likeness, struct target *target, struct buffer *bundle);

/* What the guest's two clocks are ahead of the host's. */
void likeness_clocks(const struct likeness *likeness, int64_t *monotonic, int64_t *boot);

/* Has the guest's own monotonic clock got that far? The kernel must be running. */
bool likeness_guest_has_reached(const struct likeness *likeness, uint64_t time);

/* How far the guest's clock has fallen behind the tool's, as in a pause; up to 0.5 s too much. */
int64_t likeness_clock_lag(const struct likeness *likeness);

/* NULL if there is none. Later rounds add those of new modules, as they do types. */
const struct likeness_event *likeness_event(const struct likeness *likeness, uint64_t id);

/* The types as the tool sees them. Index 0 is "vmlinux", and the rest are modules'. NULL past them.
 */
const struct btf *likeness_types(const struct likeness *likeness, size_t index, const char **name);

/* The guest's possible CPUs. */
unsigned int likeness_cpus(const struct likeness *likeness);

/* What the tool's CLOCK_MONOTONIC shows now, and what its CLOCK_BOOTTIME adds to that. */
uint64_t likeness_now(const struct likeness *likeness);
uint64_t likeness_boot_offset(const struct likeness *likeness);

const struct utsname *likeness_uname(const struct likeness *likeness);
const struct sysinfo *likeness_sysinfo(const struct likeness *likeness);
