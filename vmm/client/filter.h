/* The seccomp filter of a BPF tool, which sends to vmm the system calls that are for the guest. */
#pragma once

/* Can this host's kernel do all that it needs? */
int filter_check(void);

/* Puts this process and its children under it, for good. Returns the listener, or -1. */
int filter_install(void);
