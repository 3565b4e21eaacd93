/* Loads the modules of EXEC_MODULE_INDEX. A result is 0, or -1 with `text_problem` set. */
#pragma once

#include "guest/init/text.h"

/* Whether a name or an alias stands for a module, or for something that is built in. */
bool modules_know(const char *request);

/* Loads all that it stands for, and what they need. Nothing is no failure. */
int modules_load(const char *request, const char *parameters);

/* For the devices that are there, and those that their drivers find. */
void modules_load_drivers(void);

/* Mounts a folder of the host that QEMU serves. */
int modules_mount_9p(const char *tag, const char *path, bool writable);

/* Mounts a folder of modules, unless that has been done, and returns where. NULL on failure. */
const char *modules_serve(unsigned long number);
