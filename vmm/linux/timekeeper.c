#include "vmm/linux/timekeeper.h"

#include "arch/paging.h"
#include "vmm/base/error.h"
#include "vmm/linux/function_scan.h"

static bool read_word(const struct kernel *kernel, const struct timekeeper *timekeeper,
		      struct field field, uint64_t *out)
{
	return !kernel_read(kernel, timekeeper->address + field.offset, out, sizeof(*out));
}

/* The kernel keeps the offset twice, once negated. That tells a whole update from half of one. */
int timekeeper_real_offset(const struct kernel *kernel, const struct timekeeper *timekeeper,
			   int64_t *out)
{
	uint64_t offset, seconds, nanoseconds;

	if (!read_word(kernel, timekeeper, timekeeper->real_offset, &offset) ||
	    !read_word(kernel, timekeeper, timekeeper->back_seconds, &seconds) ||
	    !read_word(kernel, timekeeper, timekeeper->back_nanoseconds, &nanoseconds))
		return error_context("cannot read the guest's clock");
	if (offset + seconds * NS_PER_SECOND + nanoseconds)
		return error_of(ERROR_BUSY, "the guest is setting its clock");
	*out = (int64_t)offset;
	return 0;
}

/*
 * The variable has had several names and types around it, and some kernels list none. But this
 * function has always returned one member of it.
 */
int timekeeper_find(const struct kernel *kernel, struct timekeeper *out)
{
	struct field seconds = field_find(kernel, "timekeeper", "xtime_sec");
	struct field source = field_find(kernel, "timekeeper", "tkr_mono.clock");
	struct timekeeper found = {
		.real_offset = field_find(kernel, "timekeeper", "offs_real"),
		.back_seconds = field_find(kernel, "timekeeper", "wall_to_monotonic.tv_sec"),
		.back_nanoseconds = field_find(kernel, "timekeeper", "wall_to_monotonic.tv_nsec"),
	};
	struct code_facts facts;

	if (!seconds.size || !source.size || !found.real_offset.size || !found.back_seconds.size ||
	    !found.back_nanoseconds.size)
		return error_of(ERROR_UNSUPPORTED, "the guest's clock is in no known form");
	function_scan(kernel, "ktime_get_real_seconds", &facts);
	for (size_t i = 0; i < facts.count; i++) {
		found.address = facts.items[i].value - seconds.offset;
		if (facts.items[i].use == CODE_LOAD &&
		    address_is_kernel(field_read(kernel, found.address, source)) &&
		    !timekeeper_real_offset(kernel, &found, &(int64_t){ 0 })) {
			*out = found;
			return 0;
		}
	}
	return error_of(ERROR_UNSUPPORTED, "cannot find the guest's clock");
}
