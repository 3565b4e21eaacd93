/* This program as modprobe, which the kernel starts for each module that it lacks. */
#pragma once

#include "proto/exec.h"

/* Has a line for each of the kernel's requests that has failed. */
#define MODPROBE_FAILURES EXEC_FOLDER "/failures"

/* Returns the exit status. */
int modprobe_main(char **arguments, char **environment);
