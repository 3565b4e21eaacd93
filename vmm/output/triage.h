/* The page of --triage. */
#pragma once

#include "vmm/output/triage_facts.h"

/* `rows` of each table, or 0 for the usual few. */
int triage_write(struct sheet *sheet, const struct triage_facts *facts, size_t rows);
