/* The guest's file systems. */
#pragma once

/* /dev, /proc, /sys and the like. A kernel may lack any of them. */
void mounts_add_usual(void);

/* Returns 0, or -1 with `text_problem` set. */
int mounts_switch_root(void);
