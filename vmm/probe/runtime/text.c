#include "vmm/probe/runtime/text.h"

#include "vmm/base/error.h"

static int translate(struct text *text, gva_t address, gpa_t *out)
{
	if (address - text->mapped >= text->mapping.size) {
		if (kernel_translate(text->kernel, address, &text->mapping))
			return -1;
		text->mapped = address;
	}
	*out = gpa_add(text->mapping.address, address - text->mapped);
	return 0;
}

static struct text_page *page_of(struct text *text, gva_t address)
{
	gva_t start = align_down(address, TEXT_PAGE);
	struct text_page *page = &text->pages[start / TEXT_PAGE % ARRAY_SIZE(text->pages)];

	if (start && page->address == start)
		return page;
	page->address = 0;
	if (translate(text, start, &page->physical) ||
	    machine_read(kernel_machine(text->kernel), page->physical, page->bytes, TEXT_PAGE))
		return NULL;
	page->address = start;
	return page;
}

int text_read(struct text *text, gva_t address, void *to, size_t size)
{
	for (size_t done = 0, length; done < size; done += length) {
		const struct text_page *page = page_of(text, address + done);
		size_t within = (address + done) % TEXT_PAGE;

		if (!page)
			return -1;
		length = MIN(size - done, TEXT_PAGE - within);
		memcpy((uint8_t *)to + done, page->bytes + within, length);
	}
	return 0;
}

int text_write(struct text *text, gva_t address, const void *from, size_t size)
{
	for (size_t done = 0, length; done < size; done += length) {
		const struct text_page *page = page_of(text, address + done);
		size_t within = (address + done) % TEXT_PAGE;

		length = MIN(size - done, TEXT_PAGE - within);
		if (!page)
			return -1;
		if (done && size <= MACHINE_TEXT_WHOLE)
			text_tie(text);

		struct machine_text write = { .address = gpa_add(page->physical, within),
					      .size = length };

		if (vector_push(&text->writes, write))
			return -1;
		buffer_append(&text->bytes, (const uint8_t *)from + done, length);
	}
	return text->bytes.failed ? error_set("out of memory") : 0;
}

void text_tie(struct text *text)
{
	if (text->writes.count)
		text->writes.items[text->writes.count - 1].tied = true;
}

int text_commit(struct text *text)
{
	size_t count = text->writes.count, offset = 0;

	for (size_t i = 0; i < count; i++) {
		text->writes.items[i].bytes = text->bytes.data + offset;
		offset += text->writes.items[i].size;
	}
	text->writes.count = 0;
	text->bytes.size = 0;
	text->mapping.size = 0;
	for (size_t i = 0; i < ARRAY_SIZE(text->pages); i++)
		text->pages[i].address = 0;
	return count ? machine_write_text(kernel_machine(text->kernel), text->writes.items, count) :
		       0;
}

void text_free(struct text *text)
{
	free(text->writes.items);
	buffer_free(&text->bytes);
}
