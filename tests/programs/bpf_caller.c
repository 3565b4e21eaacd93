/*
 * bpf_caller MS NAME...: for each name, loads a socket filter that calls bpf_get_socket_cookie(),
 * runs it once, prints its name as kallsyms will have it, and unloads it MS later.
 */
#include <err.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int load(const char *name)
{
	const struct bpf_insn code[] = {
		{ .code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_socket_cookie },
		{ .code = BPF_ALU64 | BPF_MOV, .imm = 99 },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	union bpf_attr request = { .prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
				   .insn_cnt = sizeof(code) / sizeof(*code),
				   .insns = (long)code,
				   .license = (long)"MIT" };

	snprintf(request.prog_name, sizeof(request.prog_name), "%s", name);
	return (int)syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof(request));
}

/* Reading all of /proc/kallsyms takes seconds, so the name is made from the program's tag. */
static void print_name(int program, const char *name)
{
	struct bpf_prog_info info = { 0 };
	union bpf_attr request = { .info = { program, sizeof(info), (long)&info } };

	if (syscall(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &request, sizeof(request)))
		err(1, "BPF_OBJ_GET_INFO_BY_FD");
	printf("bpf_prog_");
	for (size_t i = 0; i < sizeof(info.tag); i++)
		printf("%02x", info.tag[i]);
	printf("_%s\n", name);
}

int main(int argc, char **argv)
{
	for (int i = 2; i < argc; i++) {
		int program = load(argv[i]), pair[2];

		if (program < 0 || socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) ||
		    setsockopt(pair[1], SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof(program)) ||
		    write(pair[0], "x", 1) != 1)
			err(1, "%s", argv[i]);
		print_name(program, argv[i]);
		fflush(stdout);
		usleep(1000 * atoi(argv[1]));
		close(program);
		close(pair[0]);
		close(pair[1]);
	}
	return 0;
}
