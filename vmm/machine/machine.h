/*
 * A virtual machine as the tracer sees it: our own KVM VMM, a QEMU that we launched or attached to,
 * or a dump. Reads, data writes and machine_map() are safe from any thread, except in a dump; the
 * rest is for the main one.
 * A machine needs no event loop of the caller's: its console and devices run by themselves.
 */
#pragma once

#include "arch/arch.h"
#include "proto/doorbell.h"
#include "proto/exec.h"
#include "vmm/machine/holder.h"

enum machine_backend {
	MACHINE_AUTO,
	MACHINE_KVM,
	MACHINE_QEMU,
};

enum disk_format {
	DISK_UNDECLARED,
	DISK_RAW,
	DISK_QCOW2,
};

enum firmware {
	FIRMWARE_UNDECLARED,
	FIRMWARE_BIOS,
	FIRMWARE_UEFI,
};

struct machine_disk {
	const char *path;
	bool read_only;
	enum disk_format format;
};

#define MACHINE_TAG_SIZE 32

/* A folder of the host that QEMU serves over 9p. */
struct machine_export {
	char *path;
	char tag[MACHINE_TAG_SIZE];
	bool writable;
};

struct machine_config {
	/* To launch: */
	const char *kernel; /* NULL to boot the first disk */
	const struct arch *arch; /* NULL for the kernel's, the disk's or else the host's */
	enum firmware firmware; /* for a disk */
	const char *initrd;
	const char *append; /* the console argument is added to it */
	const char *exec; /* 'PROGRAM [ARG...]' to run under our own init */
	const char *const *copies;
	size_t copy_count;
	const char *root; /* a folder of the host; without `exec`, a shell runs in it */
	const char *const *shares;
	size_t share_count;
	const char *const *modules; /* folders, or "none" to look for no other */
	size_t module_count;
	const struct machine_export *exports; /* machine_open() makes them of the last three */
	size_t export_count;
	const char *gdb; /* not NULL if machine_invite_debugger() will be called */
	const struct machine_disk *disks;
	size_t disk_count;
	const char *net; /* NULL, "user" or "tap=NAME" */
	unsigned int cpus;
	uint64_t memory;
	enum machine_backend backend;
	const char *qemu_program; /* NULL for the usual one */
	char *const *qemu_arguments; /* NULL-terminated, or NULL */
	int console_in; /* file descriptors, which stay the caller's; -1 for none */
	int console_out;
	bool boots_once; /* machine_restart() will not be called, so the kernel need not be kept */

	/* To attach: */
	const char *qmp;
	const char *domain;
	const char *connect;
	const char *dump; /* a file of a guest's memory, in place of the guest */
	bool read_only; /* nothing will be written, so another vmm may hold the guest */
	const char *holder; /* what to tell a second vmm about this one, such as its socket */
	struct holder *held_by; /* if not NULL, gets the vmm for whose sake we are refused */
};

static inline bool machine_config_launches(const struct machine_config *config)
{
	return config->kernel || config->disk_count;
}

static inline bool machine_config_runs_init(const struct machine_config *config)
{
	return config->exec || config->root;
}

enum machine_state {
	MACHINE_ALIVE,
	MACHINE_POWERED_OFF,
	MACHINE_REBOOTING, /* a launched guest asked for it and waits for machine_restart() */
	MACHINE_QUIT, /* the user typed the console's escape */
	MACHINE_LOST, /* QEMU went away or a vCPU failed; `reason` says how */
	MACHINE_ABSENT, /* machine_absent(), and no other */
};

/* A launched guest's memory and registers stay readable after it has powered off or rebooted. */
struct machine_status {
	enum machine_state state;
	uint64_t resets; /* counts restarts; what was known of the old kernel is void */
	uint64_t stops; /* counts them, whoever made them, where the machine can tell */
	uint64_t doubts; /* counts restarts that may have gone unseen, which a pause can settle */
	bool unwatched; /* a restart would go unseen just now, so nothing should be written */
	bool held; /* stopped by its owner or by machine_hold() */
	bool out_of_reach; /* MACHINE_LOST, and yet the guest runs on */
	bool migrating; /* a migration or snapshot is under way */
	const char *reason;
};

struct machine_ram {
	gpa_t start;
	uint64_t size;
};

/* The most bytes, in one write or in a few tied ones, that our death cannot tear apart. */
#define MACHINE_TEXT_WHOLE 1800

struct machine_text {
	gpa_t address;
	uint32_t size;
	const void *bytes;
	bool tied; /* it lands together with the next write */
};

struct machine_doorbell {
	unsigned int lines;
	/* One whole guest page that nothing else uses, for EXO_DOORBELL_STORE and _MAILBOX. */
	gpa_t spare_page;
	uint64_t spare_size;
	/*
	 * Called with a line below `lines`, on a thread of the machine's, for different lines at
	 * once but never twice at once for one line. It may be called with nothing pending, and may
	 * block: its vCPU counts as paused.
	 */
	void (*ring)(void *context, unsigned int line);
	void *context;
};

/* Reads that a dump could not serve. */
struct dump_misses {
	uint64_t absent; /* the memory was left out, or is not RAM */
	uint64_t lost; /* the file is truncated or damaged */
	gpa_t last;
};

/* What a dump says of itself. Whoever finds its kernel completes the registers. */
struct machine_dump {
	struct vcpu_registers registers[EXO_MAX_CPUS];
	bool has_system_registers; /* else only the general ones, and on RISC-V `user` is a guess */
	uint32_t tids[EXO_MAX_CPUS]; /* of each vCPU's task, where `has_tids` */
	bool has_tids;
	gpa_t root_hint; /* where some kernel of the guest has said that its top table is, or 0 */
	bool truncated;
	bool filtered; /* it leaves out memory that the kernel does not need, on purpose */
	struct dump_misses misses;
};

struct machine {
	const struct machine_ops *ops;
	const struct arch *arch;
	const char *backend; /* "kvm", "qemu" or "dump" */
	struct machine_dump *dump; /* NULL for a live guest */
	bool launched;
	unsigned int cpus; /* hotplug changes it, but not during a pause; at most EXO_MAX_CPUS */
	bool misses_code_writes; /* the guest can crash if it patches code that another vCPU runs */
	bool loses_inits; /* a vCPU that is asked for its registers can miss the call to start */
	const uint32_t *apic_ids; /* of each vCPU, where `loses_inits` */
	bool has_nested; /* machine_registers() has shown a vCPU that may be in a nested guest */
	bool counts_in_stops; /* the CPUs' counter runs on while the guest is stopped */
	const struct machine_ram *ram; /* sorted, without overlaps; for the main thread */
	size_t ram_count;
	unsigned int pauses; /* nesting of machine_pause() */
	bool refuses_pauses; /* set by a caller that would rather fail, with ERROR_BUSY */
	/*
	 * Set by a reader that can do without news of stops and resets for now. It then leaves a
	 * shared QMP socket to a vmm that traces, which can empty its rings only while it has the
	 * socket.
	 */
	bool needs_no_news;
	/* Where not NULL, called at the end of each pause, while the guest still stands. */
	void (*before_resume)(void *context);
	void *context;
	uint64_t exec_token; /* marks the verdict of the `exec` program; 0 without one */
};

/* What an implementation provides. Each is described at its wrapper below. */
struct machine_ops {
	void *(*map)(struct machine *machine, gpa_t address, size_t size);
	int (*read)(struct machine *machine, gpa_t address, void *to, size_t size);
	int (*write)(struct machine *machine, gpa_t address, const void *from, size_t size);
	int (*write_text)(struct machine *machine, const struct machine_text *writes, size_t count);
	int (*pause)(struct machine *machine);
	int (*resume)(struct machine *machine);
	int (*hold)(struct machine *machine, bool held);
	int (*run_briefly)(struct machine *machine);
	int (*run_in_turns)(struct machine *machine);
	int (*registers)(struct machine *machine, unsigned int cpu, struct vcpu_registers *out);
	int (*glance)(struct machine *machine, unsigned int count, struct vcpu_registers *out);
	int (*peek)(struct machine *machine, unsigned int cpu, struct vcpu_registers *out);
	bool (*maps)(struct machine *machine, unsigned int cpu, gva_t address, gpa_t to);
	int (*doorbell_open)(struct machine *machine, const struct machine_doorbell *doorbell);
	void (*doorbell_expect)(struct machine *machine, bool expected);
	void (*doorbell_close)(struct machine *machine);
	void (*status)(struct machine *machine, struct machine_status *out);
	int (*restart)(struct machine *machine);
	int (*invite_debugger)(struct machine *machine, int listener, bool waits);
	void (*destroy)(struct machine *machine);
};

/*
 * Launches, attaches or opens a dump, as the configuration says. A launched guest has run no
 * instruction yet: it is paused once, and machine_resume() starts it.
 */
struct machine *machine_open(const struct machine_config *config);

/* Stands in for a guest that is not there. It has no `arch`, vCPUs or RAM, and cannot be paused. */
struct machine *machine_absent(void);

/* Ends a launched guest. An attached one is left running, or stopped, as its owner had it. */
void machine_close(struct machine *machine);

/*
 * For the end of a run, since many readers go on without what they cannot read. Fails if a dump has
 * lost memory that was asked for, and logs a line if it has filtered some out. Takes NULL.
 */
int machine_check_misses(const struct machine *machine);

/* A pointer to guest RAM, or NULL (without an error) if this range cannot be mapped. */
void *machine_map(struct machine *machine, gpa_t address, size_t size);

/* Fail outside RAM. An aligned word of 4 or 8 bytes moves whole, with acquire or release order. */
int machine_read(struct machine *machine, gpa_t address, void *to, size_t size);
int machine_write(struct machine *machine, gpa_t address, const void *from, size_t size);

/*
 * Writes code so that every vCPU will run the new bytes. The machine must be paused. Writes do not
 * overlap, and land in the order given. A failure undoes them. If we are killed, an attached guest
 * runs on with any number of the first ones, so each prefix of a batch must be safe.
 */
int machine_write_text(struct machine *machine, const struct machine_text *writes, size_t count);

/* Brief stops of all vCPUs. They nest, and do not outlast us on an attached guest. */
int machine_pause(struct machine *machine);
int machine_resume(struct machine *machine);

/* A stop that the user asked for. It lasts across pauses, and the guest's clock stands still. */
int machine_hold(struct machine *machine, bool held);

/*
 * Lets a guest that is paused once run for a small fraction of the time that a kernel takes from
 * turning on paging to its first initcall, and pauses it again.
 */
int machine_run_briefly(struct machine *machine);

/*
 * Where `misses_code_writes`: gives each vCPU of a paused guest a moment in which it runs alone.
 * Fails with ERROR_BUSY if the pause is no longer ours to use, and should be ended.
 */
int machine_run_in_turns(struct machine *machine);

/* The machine must be paused. */
int machine_registers(struct machine *machine, unsigned int cpu, struct vcpu_registers *out);

/*
 * Without a pause: for each of up to `count` vCPUs, those registers that lead to its kernel, as far
 * as they can be had. Only a guest that was attached for reading offers this; else pause it.
 */
int machine_glance(struct machine *machine, unsigned int count, struct vcpu_registers *out);

/*
 * Without a pause: where one vCPU was a moment ago, in `pc`, `sp`, `fp` and `link`. Fails with
 * ERROR_UNSUPPORTED on a machine that cannot tell. Mind `loses_inits`.
 */
int machine_peek(struct machine *machine, unsigned int cpu, struct vcpu_registers *out);

/* For a machine that can be peeked at: do the vCPU's present page tables take `address` there? */
bool machine_maps(struct machine *machine, unsigned int cpu, gva_t address, gpa_t to);

/* Returns the EXO_DOORBELL_* way that the guest must ring, or -1. The structure is copied. */
int machine_doorbell_open(struct machine *machine, const struct machine_doorbell *doorbell);

/* Says whether rings are to be expected, so that a machine that polls can rest. At first: no. */
void machine_doorbell_expect(struct machine *machine, bool expected);

/* Returns when no call of `ring` is running any more. */
void machine_doorbell_close(struct machine *machine);

/*
 * Takes in all that has happened so far, for about one system call. It blocks only while QEMU saves
 * or loads a snapshot.
 */
void machine_status(struct machine *machine, struct machine_status *out);

/* After MACHINE_REBOOTING: back to the state in which machine_open() left it. */
int machine_restart(struct machine *machine);

/*
 * From now on, gdb is served on a copy of this listening socket. A guest that it has stopped is
 * `held`. With `waits`, the guest, which must be paused, runs no further until a debugger says so.
 */
int machine_invite_debugger(struct machine *machine, int listener, bool waits);

/*
 * Once the guest has ended: what our init has said of its program. False if it has not got that
 * far. The remark has a NUL, and is the guest's.
 */
bool machine_exec_verdict(struct machine *machine, struct exec_verdict *out);
