# The code that runs inside the guest: two flat images per CPU, embedded by vmm/probe/runtime/code.c.

GUEST_CFLAGS := -std=gnu11 -Wall -Wextra -Werror -Wno-unused-parameter -I. -Os -ffreestanding \
	-fno-builtin -fno-stack-protector -fno-jump-tables -fno-omit-frame-pointer \
	-fno-asynchronous-unwind-tables -fno-strict-aliasing
GUEST_CFLAGS_arm64 := --target=aarch64-none-elf -mcmodel=tiny -ffixed-x18 -mgeneral-regs-only \
	-mbranch-protection=bti -mno-outline -mno-outline-atomics
GUEST_CFLAGS_riscv64 := --target=riscv64-none-elf -march=rv64ima -mabi=lp64 -mno-relax \
	-mcmodel=medany
GUEST_CFLAGS_x86_64 := --target=x86_64-none-elf -fpie -mno-red-zone -mgeneral-regs-only \
	-mstack-alignment=8 -fcf-protection=branch -mfunction-return=thunk-extern

GUEST_HEADERS := $(wildcard guest/common/*.h guest/*/*.inc) proto/abi.h proto/doorbell.h
GUEST_IMAGES := $(foreach arch,$(GUEST_ARCHES),$(addprefix $(BUILD)/guest/$(arch)/,resident runtime))

define guest_rules
$(BUILD)/guest/$(1)/%.o: guest/$(1)/%.S $(GUEST_HEADERS)
	@mkdir -p $$(@D)
	$$(CLANG) $(GUEST_CFLAGS) $(GUEST_CFLAGS_$(1)) -c $$< -o $$@
$(BUILD)/guest/$(1)/%.o: guest/common/%.c guest/$(1)/cpu.h $(GUEST_HEADERS)
	@mkdir -p $$(@D)
	$$(CLANG) $(GUEST_CFLAGS) $(GUEST_CFLAGS_$(1)) -Iguest/$(1) -c $$< -o $$@
$(BUILD)/guest/$(1)/%.o: guest/$(1)/%.c guest/$(1)/cpu.h $(GUEST_HEADERS)
	@mkdir -p $$(@D)
	$$(CLANG) $(GUEST_CFLAGS) $(GUEST_CFLAGS_$(1)) -Iguest/$(1) -c $$< -o $$@
$(BUILD)/guest/$(1)/resident: $(addprefix $(BUILD)/guest/$(1)/,stubs.o call.o service.o)
$(BUILD)/guest/$(1)/runtime: \
	$(addprefix $(BUILD)/guest/$(1)/,steps.o call.o action.o request.o record.o \
		copy.o walk.o counter.o event.o probes.o sampler.o kprobe.o watch.o \
		$(notdir $(patsubst %.c,%.o,$(wildcard guest/$(1)/*.c))))
endef
$(foreach arch,$(GUEST_ARCHES),$(eval $(call guest_rules,$(arch))))

# The resident code must be small, but every hypercall goes through these.
$(foreach name,record action event copy walk caller,$(BUILD)/guest/%/$(name).o): GUEST_CFLAGS += -O2

$(GUEST_IMAGES): guest/common/blob.ld
	$(LLD) -e 0 -T guest/common/blob.ld --oformat=binary $(filter %.o,$^) -o $@

$(BUILD)/obj/vmm/probe/runtime/code.o: $(GUEST_IMAGES)
$(BUILD)/obj/vmm/probe/runtime/code.o: PROJECT_CFLAGS += -DGUEST_IMAGES='"$(BUILD)/guest"'
