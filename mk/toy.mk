# The tests of the engine run on the toy guest's made-up time: see tests/support/toy_guest.h.

ENGINE_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_engine_*.c))

$(ENGINE_TESTS): private LIBS += -Wl,--wrap=now_ns,--wrap=sleep_ns,--wrap=sched_yield

$(BUILD)/unit/test_engine_paths: | $(BUILD)/rig/handlers/odd.so
$(BUILD)/obj/tests/unit/test_engine_paths.o: PROJECT_CFLAGS += -DHANDLERS='"$(BUILD)/rig/handlers"'
