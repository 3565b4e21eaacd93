#pragma once

/*
 * Refuses a command that would give a wrong or empty answer where we cannot see it. A script in a
 * pipe is read to its end, and its descriptor then has a copy.
 */
int tool_check(char *const *command);
