/*
 * usage: places ARCH FILE
 * For each function in the file's BTF, prints its name and the first word of each argument, with a
 * star where that word points to it.
 */
#include <bpf/btf.h>
#include <stdio.h>

#include "vmm/linux/btf.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/prototype.h"

static void print_function(const struct kernel *kernel, struct type function)
{
	const struct btf_type *record = type_record(function);
	AUTO_FREE struct prototype *prototype =
		prototype_build(kernel, (struct type){ function.btf, record->type }, 0);

	printf("%s", type_string(function, record->name_off));
	for (size_t i = 0; prototype && i < prototype->count; i++)
		printf(" %s%u", prototype->parameters[i].by_reference ? "*" : "",
		       prototype->parameters[i].word);
	puts(prototype && prototype->result.by_reference ? " ->" : "");
}

int main(int count, char **arguments)
{
	struct machine machine = { .arch = count == 3 ? arch_find(arguments[1]) : NULL };
	struct btf *btf = machine.arch ? btf__parse(arguments[2], NULL) : NULL;
	const struct kernel kernel = { .space.machine = &machine };

	if (!btf) {
		fputs("usage: places ARCH FILE-WITH-BTF\n", stderr);
		return 2;
	}
	for (uint32_t id = 1; id < btf__type_cnt(btf); id++)
		if (btf_is_func(btf__type_by_id(btf, id)))
			print_function(&kernel, (struct type){ btf, id });
	btf__free(btf);
	return 0;
}
