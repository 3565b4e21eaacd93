/* The lines KEY=VALUE in which a kernel describes itself to those who read its dump. */
#pragma once

#include "vmm/machine/machine.h"

#define VMCOREINFO_LIMIT 65536

/* libkdumpfile parses the text unasked, and trusts it. Refuses what would harm that. */
int vmcoreinfo_check(const char *text, size_t size);

/* Where it says that the kernel's page tables are. */
gpa_t vmcoreinfo_root(const struct arch *arch, const char *bytes, size_t size);
