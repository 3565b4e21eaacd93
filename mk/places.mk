# Prints where vmm expects the arguments of compiled functions, to compare that with their code.

test-programs: $(BUILD)/programs/places

$(BUILD)/programs/places: $(BUILD)/obj/tests/programs/places.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@
