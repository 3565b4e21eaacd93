# The init behind --exec: built for each guest CPU, and embedded by vmm/machine/exec/init.c.

INITS := $(GUEST_ARCHES:%=$(BUILD)/init/%)
INIT_FLAGS := -std=gnu11 -Os -Wall -Wextra -Werror -I. -ffreestanding -fno-stack-protector \
	-fno-pic -nostdlib -static -s
INIT_FLAGS_riscv64 := -march=rv64imac -mabi=lp64 -mno-relax

$(INITS): $(BUILD)/init/%: $(wildcard guest/init/* proto/module_index.*) proto/exec.h
	@mkdir -p $(@D)
	$(CLANG) --target=$(*:arm64=aarch64)-linux-gnu $(INIT_FLAGS) $(INIT_FLAGS_$*) \
		-fuse-ld=lld --ld-path=$(LLD) $(filter %.c %.S,$^) -o $@

$(BUILD)/obj/vmm/machine/exec/init.o: $(INITS)
$(BUILD)/obj/vmm/machine/exec/init.o: PROJECT_CFLAGS += -Wa,-I$(BUILD)/init
