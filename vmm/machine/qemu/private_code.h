/*
 * What icache_clean() does, for code in RAM that a QEMU with KVM does not share. Only an arm64 host
 * needs anything, and only if its caches are not coherent by themselves.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Fails, with the remedy, if this host cannot. The answer is kept, also across a fork. */
int private_code_check(void);

/* For one batch of writes. Start with { qemu, -1 }, and close `page_map` afterwards. */
struct private_code {
	pid_t qemu;
	int page_map;
	uint64_t last_page;
};

/*
 * For the page around QEMU's address `host`, with all vCPUs paused. It holds for whatever is
 * written there until one of them runs again.
 */
int private_code_clean(struct private_code *code, uint64_t host);
