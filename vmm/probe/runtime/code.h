/* The images built from guest/, as embedded in the program. */
#pragma once

#include "arch/arch.h"

struct guest_image {
	const uint8_t *bytes;
	size_t size;
};

struct guest_code {
	struct guest_image resident;
	struct guest_image runtime;
	uint32_t checksum;
};

struct guest_code guest_code_for(const struct arch *arch);
