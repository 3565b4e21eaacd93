# Tests, static checks and the demo. What runs tools/setup builds only then, in a make of its
# own, because the compiler may not be there before.

SUBMAKE = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
export EXOTRACE_BUILD = $(BUILD)

.PHONY: demo check test test-all test-programs lint
demo:
	@tools/setup demo
	+@$(SUBMAKE) -s all
	@tools/demo

# A fragment adds whatever else its tests run to the prerequisites of test-programs.
test-programs: all units

# The quick loop. It installs and fetches nothing, and boots no guest.
check:
	+@$(SUBMAKE) -s units
	+@$(SUBMAKE) -s sanitized
	@tests/run unit fuzz

test test-all:
	@tools/setup
	+@$(SUBMAKE) -s test-programs
	+@$(SUBMAKE) -s sanitized
	+@$(SUBMAKE) -s thread-sanitized
	@tests/run $(if $(filter test-all,$@),--long)

# `make lint FILES='vmm/base tests/rig/guest.py'` checks only those.
lint: export PROJECT_CFLAGS := $(PROJECT_CFLAGS)
lint:
	@tools/lint $(FILES)
	+@$(SUBMAKE) -s circles
