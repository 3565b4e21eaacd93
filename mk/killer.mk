# The library that the tests preload, to kill vmm at an exact moment.

test-programs: $(BUILD)/programs/killer.so

$(BUILD)/programs/killer.so: tests/programs/killer.c
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -O2 -shared -fPIC $< -ldl -pthread -o $@
