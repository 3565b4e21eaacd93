/* The lines at the top of --triage, which say in a few words what is wrong with a guest. */
#pragma once

#include "vmm/output/triage_facts.h"

void findings_write(struct sheet *sheet, const struct triage_facts *facts);
