#include "vmm/bpf/helpers_read.h"

#include <errno.h>

#include "arch/paging.h"
#include "vmm/base/error.h"

/* An aligned piece never reaches into a page that the string does not. */
#define STRING_PIECE 256

bool firing_read(struct firing *firing, enum address_space space, uint64_t address, void *to,
		 size_t size)
{
	const struct kernel *kernel = firing->seen->kernel;

	if (!kernel)
		return false;
	if (address_is_kernel(kernel_untag(kernel, address)))
		return space & SPACE_OF_KERNEL && !kernel_read(kernel, address, to, size);
	if (!(space & SPACE_OF_USER) || !address)
		return false;
	if (!firing->address_space)
		firing->address_space = user_address_space(kernel, firing->seen->call->task);
	return !user_read_resident(kernel, firing->address_space, address, to, size);
}

static int64_t own_string(struct execution *execution, uint64_t address, char *to, size_t size)
{
	size_t length = 0;

	for (; length < size - 1; length++) {
		const char *byte = execution_memory(execution, address + length, 1, false);

		if (!byte) {
			memset(to, 0, size);
			return -EFAULT;
		}
		if (!(to[length] = *byte))
			break;
	}
	to[length] = '\0';
	return (int64_t)length + 1;
}

int64_t execution_string(struct execution *execution, enum address_space space, uint64_t address,
			 char *to, size_t size)
{
	char piece[STRING_PIECE];
	size_t done = 0;

	if (execution_owns(address) && space & SPACE_OF_KERNEL)
		return own_string(execution, address, to, size);
	do {
		size_t wanted = MIN(size - done, STRING_PIECE - (address + done) % STRING_PIECE);

		if (!firing_read(firing_of(execution), space, address + done, piece, wanted)) {
			memset(to, 0, size);
			return -EFAULT;
		}

		size_t length = strnlen(piece, wanted);

		/* What lies behind the NUL stays, since it may be part of a map's key. */
		memcpy(to + done, piece, length);
		done += length;
		if (length < wanted)
			break;
	} while (done < size);
	done = MIN(done, size - 1);
	to[done] = '\0';
	return (int64_t)done + 1;
}

static int read_bytes(struct execution *execution, enum address_space space,
		      const uint64_t arguments[5], uint64_t *result)
{
	uint32_t size = arguments[1];
	void *to = size ? execution_memory(execution, arguments[0], size, true) : NULL;

	*result = 0;
	if (!to)
		return size ? -1 : 0;
	if (execution_owns(arguments[2]) && space & SPACE_OF_KERNEL) {
		const void *from = execution_memory(execution, arguments[2], size, false);

		if (from) {
			memmove(to, from, size);
			return 0;
		}
		/* Any process of the guest can pass a number that looks like one of our pointers.
		 */
		if (error_kind() == ERROR_UNSUPPORTED)
			return -1;
	}
	if (!firing_read(firing_of(execution), space, arguments[2], to, size)) {
		memset(to, 0, size);
		*result = -EFAULT;
	}
	return 0;
}

static int read_string(struct execution *execution, enum address_space space,
		       const uint64_t arguments[5], uint64_t *result)
{
	uint32_t size = arguments[1];
	char *to = size ? execution_memory(execution, arguments[0], size, true) : NULL;

	*result = to ? execution_string(execution, space, arguments[2], to, size) : 0;
	return size && !to ? -1 : 0;
}

#define READER(name, how, space)                                                  \
	static int name(struct execution *execution, const uint64_t arguments[5], \
			uint64_t *result)                                         \
	{                                                                         \
		return how(execution, space, arguments, result);                  \
	}

READER(probe_read, read_bytes, SPACE_OF_EITHER)
READER(probe_read_kernel, read_bytes, SPACE_OF_KERNEL)
READER(probe_read_user, read_bytes, SPACE_OF_USER)
READER(probe_read_str, read_string, SPACE_OF_EITHER)
READER(probe_read_kernel_str, read_string, SPACE_OF_KERNEL)
READER(probe_read_user_str, read_string, SPACE_OF_USER)

static int d_path(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	const struct firing *firing = firing_of(execution);
	const struct guest_layout *layout = &firing->runner->layout;
	uint32_t size = arguments[2];
	char *to = size ? execution_memory(execution, arguments[1], size, true) : NULL;
	char room[STRING_ROOM];
	struct string name = { 0 };

	*result = 0;
	if (!to)
		return size ? -1 : 0;
	if (execution_spend(execution, STEPS_OF_WALK))
		return -1;
	if (!layout->has_paths)
		return error_of(ERROR_UNSUPPORTED, "this kernel's paths are in no known form");
	if (firing->seen->kernel)
		name = path_seen_by(firing->seen->kernel, &layout->path, firing->seen->call->task,
				    arguments[0], room);
	if (!name.bytes || name.length >= size) {
		*result = name.bytes ? -ENAMETOOLONG : -EFAULT;
		return 0;
	}
	memcpy(to, name.bytes, name.length);
	to[name.length] = '\0';
	*result = name.length + 1;
	return 0;
}

helper_function *helper_of_reading(uint32_t number)
{
	static helper_function *const helpers[] = {
		[BPF_FUNC_probe_read] = probe_read,
		[BPF_FUNC_probe_read_kernel] = probe_read_kernel,
		[BPF_FUNC_probe_read_user] = probe_read_user,
		[BPF_FUNC_probe_read_str] = probe_read_str,
		[BPF_FUNC_probe_read_kernel_str] = probe_read_kernel_str,
		[BPF_FUNC_probe_read_user_str] = probe_read_user_str,
		[BPF_FUNC_d_path] = d_path,
	};

	return number < ARRAY_SIZE(helpers) ? helpers[number] : NULL;
}
