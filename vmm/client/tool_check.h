#pragma once

/* Refuses a command that would pass a fact of the host as the guest's where we cannot see it. */
int tool_check(char *const *command);
