/*
 * The namespaces in which a BPF tool sees the guest's /proc, /sys and clocks. For the launcher, in
 * this order: enclosure_enter, enclosure_map_ids by its parent, enclosure_mount, enclosure_fit.
 */
#pragma once

#include <sys/types.h>

#include "vmm/client/link.h"

struct enclosure {
	int tree; /* a folder with proc/ and sys/, which only we can write */
	int own_proc; /* the host's */
	int trace_pipe;
	int users; /* its /etc/passwd, for appending */
};

int enclosure_enter(void);

/* Makes us root in the namespace of that process. */
int enclosure_map_ids(pid_t launcher);

int enclosure_mount(struct enclosure *enclosure);

/* To the guest that the first LINK_FILES tells of. The clocks count for later children. */
int enclosure_fit(const struct enclosure *enclosure, const struct link_message *first);

/* Signals the others in here, except `spared`: all of them, or only those of our process group. */
void enclosure_signal(const struct enclosure *enclosure, int signal, pid_t spared, bool all);
