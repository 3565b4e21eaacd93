#include "vmm/linux/build_id.h"

#include <elf.h>
#include <stdio.h>

#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"

#define CHUNK (64U << 10)
#define LARGEST_REGION (64 * MIB)
#define SHORTEST_ID 8

struct id_note {
	Elf64_Nhdr header;
	char owner[sizeof(ELF_NOTE_GNU)];
	uint8_t id[BUILD_ID_TEXT_SIZE / 2];
};

/* What each such note has from its type on. */
static const uint8_t mark[] = { NT_GNU_BUILD_ID, 0, 0, 0, 'G', 'N', 'U', 0 };

void build_id_spell(const uint8_t *bytes, size_t size, char text[BUILD_ID_TEXT_SIZE])
{
	text[0] = '\0';
	for (size_t i = 0; i < size && 2 * size < BUILD_ID_TEXT_SIZE; i++)
		snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

bool build_ids_have(const struct build_ids *ids, const char *text)
{
	for (size_t i = 0; i < ids->count; i++)
		if (!strcmp(ids->texts[i], text))
			return true;
	return false;
}

static void add_note(const struct id_note *note, struct build_ids *out)
{
	size_t size = note->header.n_descsz;

	if (note->header.n_namesz == sizeof(note->owner) && size >= SHORTEST_ID &&
	    size <= sizeof(note->id) && out->count < BUILD_ID_MOST)
		build_id_spell(note->id, size, out->texts[out->count++]);
}

void build_ids_of_kernel(const struct kernel *kernel, struct build_ids *out)
{
	const struct space *space = &kernel->space;
	gva_t at = core_symbol(kernel, "__start_notes") ?: space->text.start + space->text.size;
	gva_t end = core_symbol(kernel, "__stop_notes") ?: space->image.start + space->image.size;
	struct id_note note;

	for (size_t i = 0; i < 4UL * BUILD_ID_MOST && at < end && end - at <= IMAGE_MAX_SIZE; i++) {
		at = image_search(space, (struct range){ at, end - at }, mark, sizeof(mark));
		if (!at ||
		    image_read(space, at - offsetof(Elf64_Nhdr, n_type), &note, sizeof(note)))
			return;
		add_note(&note, out);
		at += sizeof(mark);
	}
}

void build_ids_add_region(const struct kernel *kernel, struct range region, struct build_ids *out)
{
	AUTO_FREE uint8_t *chunk = allocate(1, CHUNK + sizeof(struct id_note));

	for (uint64_t done = 0; chunk && done < MIN(region.size, LARGEST_REGION); done += CHUNK) {
		size_t size = MIN(region.size - done, CHUNK + sizeof(struct id_note));

		if (kernel_read(kernel, region.start + done, chunk, size))
			return;
		for (size_t at = 0; at < MIN(size, CHUNK); at += sizeof(uint32_t)) {
			struct id_note note = { 0 };

			memcpy(&note, chunk + at, MIN(sizeof(note), size - at));
			if (!memcmp((char *)&note + offsetof(Elf64_Nhdr, n_type), mark,
				    sizeof(mark)))
				add_note(&note, out);
		}
	}
}
