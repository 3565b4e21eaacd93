# vmm under ThreadSanitizer, as $(BUILD)/threads/vmm. It is not optimised, which is quick to build.

.PHONY: thread-sanitized
thread-sanitized:
	+@$(MAKE) --no-print-directory BUILD=$(BUILD)/threads CC=$(CLANG) \
		CFLAGS='-O0 -gline-tables-only -fsanitize=thread' $(BUILD)/threads/vmm
