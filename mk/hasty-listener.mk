# The client with which a test jams the events of its own libvirtd.

test-programs: $(BUILD)/programs/hasty_listener

$(BUILD)/programs/hasty_listener: tests/programs/hasty_listener.c
	@mkdir -p $(@D)
	$(CC) $(PROJECT_CFLAGS) $(CFLAGS) $< -lvirt -lvirt-qemu -o $@
