# `make` builds build/vmm and build/vmmctl. Each file in mk/ adds one group of targets.

VERSION := 0.1.0
BUILD ?= build
PKG_CONFIG ?= pkg-config
HOST_ARCH ?= $(patsubst aarch64,arm64,$(firstword $(subst -, ,$(shell $(CC) -dumpmachine))))
GUEST_ARCHES := arm64 riscv64 x86_64

# The guests' code needs LLVM. It is looked for at its first use, since `make test` installs it.
find_llvm = $(eval $(1) := $(or $(shell tools/find-llvm $(2)),$(error Install your \
	distribution's clang and lld (on Debian, run tools/setup), or give $(1)=PROGRAM)))$($(1))
CLANG ?= $(call find_llvm,CLANG,clang)
LLD ?= $(call find_llvm,LLD,ld.lld)

CFLAGS ?= -O2 -g
PROJECT_CFLAGS := -std=gnu11 -Wall -Wextra -Werror -Wno-unused-parameter -pthread -I. \
	-D_GNU_SOURCE -DEXOTRACE_VERSION='"$(VERSION)"'
# For x86-64, GCC clears and copies each event with `rep`, which is slow to start.
STRATEGY := vector_loop:512:noalign,libcall:-1:noalign
SHORT_COPIES := $(addsuffix -strategy=$(STRATEGY),-mmemset -mmemcpy)
TUNING := $(shell $(CC) $(SHORT_COPIES) -E -x c /dev/null >/dev/null 2>&1 && echo $(SHORT_COPIES))
LIBS := -lbpf -ljson-c -lfdt -lseccomp -lz -lzstd -llzma -lbz2 -llz4 -llzo2 -ldw -lelf \
	-lkdumpfile -lncursesw -ltinfo -ldl -pthread

# Only the KVM machine depends on the host's CPU: the other hosts' folders are left out.
OTHER_HOSTS := $(foreach host,$(filter-out $(HOST_ARCH),$(GUEST_ARCHES)),vmm/machine/kvm/$(host)/%)
SOURCES := $(filter-out vmm/main.c $(OTHER_HOSTS),$(sort $(shell find proto arch vmm -name '*.c')))
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o)
ARCHIVE := $(BUILD)/libexotrace.a

.PHONY: all clean
.DELETE_ON_ERROR:
all: $(BUILD)/vmm

# A fragment adds embedded guest code to OBJECTS and programs to `all`.
include $(sort $(wildcard mk/*.mk))

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(PROJECT_CFLAGS) $(TUNING) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(ARCHIVE): $(OBJECTS)
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/vmm: $(BUILD)/obj/vmm/main.o $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
