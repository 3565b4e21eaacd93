#include "vmm/bpf/calls.h"

#include <errno.h>
#include <sys/syscall.h>

#define REMINDER_NS (500 * NS_PER_MS)

static int64_t map_memory(struct estate *estate, const struct caller *caller)
{
	int descriptor = (int)caller_argument(caller, 4);
	struct object *object;
	int result = 0;

	if (objects_find(&estate->objects, caller, descriptor, OBJECT_ANY, &object))
		return CALL_GOES_ON;
	if (object->kind == OBJECT_OUTPUT)
		result = outlet_size_perf(object->outlet, caller_argument(caller, 1));
	else if (object->kind == OBJECT_EVENT)
		result = estate_refuse(estate, "perf events give no samples but to BPF programs");
	result = result ?: object_lend_memory(&estate->objects, object, caller, descriptor);
	return result ?: CALL_GOES_ON;
}

static int64_t begin_wait(struct estate *estate)
{
	objects_level(&estate->objects);
	return CALL_GOES_ON;
}

/*
 * bpftrace 0.17 notices a signal only if that breaks off its epoll_wait(), and so misses one that
 * comes between two. A tool that still waits a while later therefore has one wait broken off, as
 * Ctrl-Z and `fg` would do.
 */
static int64_t begin_epoll_wait(struct estate *estate, const struct caller *caller)
{
	bool may_sleep = (int)caller_argument(caller, 3);

	if (!may_sleep || !estate->signalled_at || now_ns() - estate->signalled_at < REMINDER_NS)
		return begin_wait(estate);
	estate->signalled_at = 0;
	return -EINTR;
}

int64_t calls_serve(struct estate *estate, struct caller *caller)
{
	int number = caller->request.data.nr;

	objects_end_loans(&estate->objects, caller,
			  number == SYS_epoll_ctl ? (int)caller_argument(caller, 2) : -1);
	switch (number) {
	case SYS_bpf:
		return calls_bpf(estate, caller);
	case SYS_perf_event_open:
		return calls_open_event(estate, caller);
	case SYS_ioctl:
		return calls_control_event(estate, caller);
	case SYS_uname:
		return caller_write(caller, caller_argument(caller, 0),
				    likeness_uname(estate->runner.likeness),
				    sizeof(struct utsname));
	case SYS_sysinfo:
		return caller_write(caller, caller_argument(caller, 0),
				    likeness_sysinfo(estate->runner.likeness),
				    sizeof(struct sysinfo));
	case SYS_mmap:
		return map_memory(estate, caller);
	case SYS_epoll_ctl:
		return CALL_GOES_ON;
#ifdef SYS_poll
	case SYS_epoll_wait:
#endif
	case SYS_epoll_pwait:
		return begin_epoll_wait(estate, caller);
#ifdef SYS_poll
	case SYS_poll:
#endif
	case SYS_ppoll:
	case SYS_epoll_pwait2:
		return begin_wait(estate);
	default:
		return -ENOSYS;
	}
}
