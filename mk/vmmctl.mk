# vmmctl takes only proto/, vmm/base/ and vmm/client/ from the archive, so it needs few libraries.

VMMCTL_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tools/vmmctl/*.c))

all: $(BUILD)/vmmctl

$(BUILD)/vmmctl: $(VMMCTL_OBJECTS) $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -ljson-c -lncursesw -ltinfo -o $@
