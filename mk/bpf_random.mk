# The host's build of the program that test_bpf_differential.py also runs inside a guest.

test-programs: $(BUILD)/programs/bpf_random

$(BUILD)/programs/bpf_random: $(wildcard tests/programs/bpf_random/*.[ch])
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -Wall -Werror -O2 $(filter %.c,$^) -o $@
