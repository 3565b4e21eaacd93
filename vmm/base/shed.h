#pragma once

/* Gives back the free heap, and the pages of libraries that only the start has touched. */
void shed_memory(void);
