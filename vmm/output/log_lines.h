/* The records of a guest's kernel log. */
#pragma once

#include "vmm/linux/printk.h"
#include "vmm/output/view.h"

/* All of it, however wide. Unless it is NULL, `report` says in JSON what the record reports. */
void log_lines_write(struct sheet *sheet, const struct printk_record *record, const char *report);
