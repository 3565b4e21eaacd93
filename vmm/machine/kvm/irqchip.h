/* The guest's interrupt controller, as devices see it. The board makes and destroys it. */
#pragma once

#include <stdbool.h>

struct irqchip;

/* Safe from any thread. The numbers are those of `host_layout`. */
void irqchip_set(struct irqchip *chip, unsigned int number, bool level);
