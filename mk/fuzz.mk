# Fuzz targets: tests/fuzz/fuzz_NAME.c is built as $(BUILD)/sanitized/fuzz/fuzz_NAME, against a
# second build of everything under ASan and UBSan. The unit tests and vmm are built there too.

FUZZERS := $(patsubst tests/fuzz/%.c,$(BUILD)/fuzz/%,$(wildcard tests/fuzz/fuzz_*.c))
SANITIZE := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined,fuzzer-no-link \
	-fno-sanitize-recover=all
FUZZ_SECONDS ?= 300

.PHONY: fuzz fuzzers sanitized
fuzzers: $(FUZZERS)

# `make sanitized GOALS=build/sanitized/fuzz/fuzz_NAME` builds just one.
sanitized:
	+@$(MAKE) --no-print-directory BUILD=$(BUILD)/sanitized CC=$(CLANG) CFLAGS='$(SANITIZE)' \
		$(or $(GOALS),fuzzers units $(BUILD)/sanitized/vmm)

$(FUZZERS): $(BUILD)/fuzz/%: $(BUILD)/obj/tests/fuzz/%.o $(BUILD)/libsupport.a $(ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) $^ $(LIBS) -lcmocka -o $@

# `make fuzz ONLY=NAME` runs just one.
fuzz:
	@tools/setup
	+@$(SUBMAKE) -s sanitized GOALS=fuzzers
	@tests/run --fuzz-seconds $(FUZZ_SECONDS) $(ONLY:%=--only %) fuzz
