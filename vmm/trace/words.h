/* Between a register's bits and the value of the parameter or result that it carries. */
#pragma once

#include "vmm/expr/value.h"

static inline uint64_t word_value(uint64_t word, const struct parameter *parameter)
{
	return parameter->size && parameter->size < sizeof(word) ?
		       value_extend(word, 8 * parameter->size, parameter->is_signed) :
		       word;
}

/* riscv64 keeps every 32-bit value extended by its sign, and no other CPU minds. */
static inline uint64_t word_for(uint64_t value, const struct parameter *parameter)
{
	return parameter->size == sizeof(int32_t) ? value_extend(value, 32, true) :
						    word_value(value, parameter);
}
