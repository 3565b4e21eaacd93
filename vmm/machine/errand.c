#include "vmm/machine/errand.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/numbers.h"
#include "vmm/machine/child.h"

#define POLL_MS 10
#define LARGEST_RESULT (256 * MIB)
#define LONGEST_COMPLAINT 300
#define PAHOLE_THAT_CHECKS_PROTOTYPES 125

enum {
	FILE_RESULT,
	FILE_COMPLAINTS,
	FILE_ELF,
	FILE_BASE,
	FILE_COUNT,
};

/* With a build ID it is a fetch, and otherwise a conversion. */
struct order {
	char build_id[129];
	bool has_base;
};

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(FILE_COUNT * sizeof(int))];
};

static int fetch(const char *build_id, int result)
{
	void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
	void *(*begin)(void) = library ? dlsym(library, "debuginfod_begin") : NULL;
	int (*find)(void *client, const char *id, int size, char **path) =
		library ? dlsym(library, "debuginfod_find_debuginfo") : NULL;
	void *client = begin && find ? begin() : NULL;
	char *path = NULL;
	int found = client ? find(client, build_id, 0, &path) : -1;

	if (found >= 0)
		return dprintf(result, "%s", path) < 0;
	dprintf(STDERR_FILENO, "%s",
		!client		 ? "libdebuginfod is not installed" :
		found == -ENOENT ? "no server has it" :
				   strerror(-found));
	return 1;
}

static long pahole_version(void)
{
	/* NOLINTNEXTLINE(cert-env33-c): the command is fixed */
	FILE *output = popen("pahole --numeric_version 2>/dev/null", "r");
	char text[16] = "";

	if (output && !fgets(text, sizeof(text), output))
		text[0] = '\0';
	if (output)
		pclose(output);
	return strtol(text, NULL, 10);
}

/* With the flags that Kbuild gives to a pahole of that age. */
static int convert(const struct order *order, const int *files)
{
	char result[64], base[64], elf[32];
	const char *words[9] = { "pahole", "--jobs", "--btf_gen_floats", "--lang_exclude=rust",
				 result };
	size_t count = 5;

	snprintf(result, sizeof(result), "--btf_encode_detached=/proc/self/fd/%d",
		 files[FILE_RESULT]);
	snprintf(base, sizeof(base), "--btf_base=/proc/self/fd/%d", files[FILE_BASE]);
	snprintf(elf, sizeof(elf), "/proc/self/fd/%d", files[FILE_ELF]);
	if (pahole_version() >= PAHOLE_THAT_CHECKS_PROTOTYPES)
		words[count++] = "--skip_encoding_btf_inconsistent_proto";
	if (order->has_base)
		words[count++] = base;
	words[count] = elf;
	execvp(words[0], (char *const *)words);
	dprintf(STDERR_FILENO, "cannot run pahole (%s): install the package pahole, or dwarves",
		strerror(errno));
	return 1;
}

static int work(const struct order *order, const int *files)
{
	sigset_t none;

	sigemptyset(&none);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(files[FILE_COMPLAINTS], STDOUT_FILENO);
	dup2(files[FILE_COMPLAINTS], STDERR_FILENO);
	sigprocmask(SIG_SETMASK, &none, NULL);
	return order->build_id[0] ? fetch(order->build_id, files[FILE_RESULT]) :
				    convert(order, files);
}

static bool receive_order(int channel, struct order *order, int *files)
{
	union rights rights = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ order, sizeof(*order) },
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };

	if (recvmsg(channel, &message, 0) != sizeof(*order) ||
	    rights.header.cmsg_len != CMSG_LEN(FILE_COUNT * sizeof(int)))
		return false;
	memcpy(files, CMSG_DATA(&rights.header), FILE_COUNT * sizeof(int));
	order->build_id[sizeof(order->build_id) - 1] = '\0';
	return !order->build_id[strspn(order->build_id, "0123456789abcdef")];
}

/* The worker's wait status. It is killed if vmm hangs up. */
static int supervise(int channel, pid_t worker)
{
	int status = -1;

	while (worker > 0 && !waitpid(worker, &status, WNOHANG))
		if (poll(&(struct pollfd){ .fd = channel, .events = POLLIN }, 1, POLL_MS) > 0)
			kill(worker, SIGKILL);
	return status;
}

static int serve(int channel)
{
	struct order order;
	int files[FILE_COUNT];

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		open("/dev/null", O_RDWR);
	while (receive_order(channel, &order, files)) {
		pid_t worker = fork();

		if (!worker)
			_exit(work(&order, files));

		int status = supervise(channel, worker);

		for (size_t i = 0; i < FILE_COUNT; i++)
			close(files[i]);
		send(channel, &status, sizeof(status), MSG_NOSIGNAL);
	}
	return 0;
}

int errands_start(struct errands *errands)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		return error_errno("cannot start exotrace-errand");

	pid_t runner = child_fork("exotrace-errand", &pair[1], 1);

	if (!runner)
		_exit(serve(pair[1]));
	close(pair[1]);
	if (runner < 0) {
		close(pair[0]);
		return -1;
	}
	errands->runner = runner;
	errands->channel = pair[0];
	return 0;
}

void errands_end(struct errands *errands)
{
	if (!errands->runner)
		return;
	close(errands->channel);
	child_wait(errands->runner, 10 * NS_PER_SECOND, NULL);
	errands->runner = 0;
}

static int send_order(int channel, struct order *order, const int *files)
{
	union rights rights = { .header = { .cmsg_len = CMSG_LEN(FILE_COUNT * sizeof(int)),
					    .cmsg_level = SOL_SOCKET,
					    .cmsg_type = SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ order, sizeof(*order) },
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };

	memcpy(CMSG_DATA(&rights.header), files, FILE_COUNT * sizeof(int));
	return sendmsg(channel, &message, MSG_NOSIGNAL) < 0 ? error_errno("exotrace-errand") : 0;
}

static int await_status(struct errands *errands, int *status)
{
	while (poll(&(struct pollfd){ .fd = errands->channel, .events = POLLIN }, 1, POLL_MS) <=
	       0) {
		if (errands->is_cancelled && errands->is_cancelled(errands->context)) {
			errands_end(errands);
			return error_of(ERROR_INTERRUPTED, "it was interrupted");
		}
	}
	if (recv(errands->channel, status, sizeof(*status), 0) != sizeof(*status))
		return error_set("exotrace-errand has died");
	return 0;
}

static int append_contents(struct buffer *to, int fd)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return file_append(to, path, "the result", LARGEST_RESULT);
}

/* By the last line that the worker has printed. */
static int explain(int status, int complaints)
{
	AUTO_BUFFER text = { 0 };

	if (WIFSIGNALED(status))
		return error_set("it ended with %s", strsignal(WTERMSIG(status)));
	append_contents(&text, complaints);
	while (text.size && text.data[text.size - 1] == '\n')
		text.size--;

	const char *all = buffer_text(&text), *last = strrchr(all, '\n');

	return error_set("%.*s", LONGEST_COMPLAINT,
			 last ? last + 1 :
			 *all ? all :
				"it gave nothing");
}

static int run(struct errands *errands, struct order *order, int elf, int base, struct buffer *out)
{
	AUTO_CLOSE result = file_in_memory("result", NULL, 0);
	AUTO_CLOSE complaints = file_in_memory("complaints", NULL, 0);
	const int files[FILE_COUNT] = { result, complaints, elf < 0 ? result : elf,
					base < 0 ? result : base };
	bool is_once = !errands->runner;
	int status = 0;

	if (result < 0 || complaints < 0 || (is_once && errands_start(errands)))
		return -1;

	int failed = send_order(errands->channel, order, files) ?: await_status(errands, &status);

	if (is_once)
		errands_end(errands);
	if (failed || (!status && append_contents(out, result)))
		return -1;
	return status || !out->size ? explain(status, complaints) : 0;
}

int errand_convert(struct errands *errands, int elf, int base, struct buffer *btf)
{
	return run(errands, &(struct order){ .has_base = base >= 0 }, elf, base, btf);
}

int errand_fetch(struct errands *errands, const char *build_id, struct buffer *path)
{
	struct order order = { 0 };

	snprintf(order.build_id, sizeof(order.build_id), "%s", build_id);
	return run(errands, &order, -1, -1, path);
}
