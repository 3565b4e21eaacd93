# The libraries that the tests preload into vmm.

PRELOADS := $(BUILD)/programs/killer.so $(BUILD)/programs/batch_log.so

test-programs: $(PRELOADS)

$(PRELOADS): $(BUILD)/programs/%.so: tests/programs/%.c
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -O2 -shared -fPIC $< -ldl -pthread -o $@
