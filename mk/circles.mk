# Checks the calls between the files of vmm, once with each host's part of the KVM machine.

OTHER_ARCHES := $(filter-out $(HOST_ARCH),$(GUEST_ARCHES))
PORTABLE_OBJECTS := $(filter-out $(BUILD)/obj/vmm/machine/kvm/$(HOST_ARCH)/%,$(OBJECTS))
host_objects = $(patsubst vmm/machine/kvm/%.c,$(BUILD)/hosts/%.o,$(wildcard vmm/machine/kvm/$1/*.c))

.PHONY: circles
circles: $(OBJECTS) $(foreach host,$(OTHER_ARCHES),$(call host_objects,$(host)))
	tools/check-circles $(OBJECTS)
	$(foreach host,$(OTHER_ARCHES),\
		tools/check-circles $(PORTABLE_OBJECTS) $(call host_objects,$(host)) &&) true

$(BUILD)/hosts/%.o: vmm/machine/kvm/%.c
	@mkdir -p $(@D)
	$(CLANG) --target=$(subst arm64,aarch64,$(*D))-linux-gnu $(PROJECT_CFLAGS) -c $< -o $@
