/*
 * The monitor's flat view, `info mtree -f`, must not be asked for. It leaks references to every
 * mapped device, which then never reports DEVICE_DELETED, so that its unplugging never ends.
 * The tree shows where RAM may be, and `gpa2hva` tells what really is there.
 */
#include "vmm/machine/qemu/layout.h"

#include <inttypes.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/numbers.h"

#define MAX_REGIONS 8192
#define MAX_ALIAS_DEPTH 3
#define NAME_SIZE 256
#define ADDRESS_LIMIT (1ULL << 56)

/* Old machine types name a backend's region by its whole path. Older ones have no backend. */
static bool is_backend(const char *region, json_object *backends)
{
	static const char prefix[] = "/objects/";

	if (!strncmp(region, prefix, strlen(prefix)))
		region += strlen(prefix);
	for (size_t i = 0; i < reply_length(backends); i++) {
		if (!strcmp(region, reply_text(json_object_array_get_idx(backends, i), "id")))
			return true;
	}
	return !reply_length(backends);
}

/* The addresses from `first` to `last`. */
struct span {
	uint64_t first;
	uint64_t last;
};

struct survey {
	const char *tree;
	json_object *backends;
	/* Where any region begins or ends. Between two of them, the same one answers throughout. */
	struct {
		uint64_t *items;
		size_t count;
		size_t capacity;
	} edges;
	struct ram_layout ram; /* in any order, and perhaps hidden by other regions */
};

static const char *next_line(const char *at)
{
	at += strcspn(at, "\n");
	return at + (*at != '\0');
}

/* The first region under the heading "KIND: NAME", which other headings may follow. */
static const char *find_section(const char *tree, const char *kind, const char *name)
{
	char heading[2 * NAME_SIZE];
	size_t length = snprintf(heading, sizeof(heading), "%s: %s", kind, name);

	for (const char *at = tree; *at; at = next_line(at)) {
		if (strncmp(at, heading, length) != 0 || !strchr("\r\n", at[length]))
			continue;
		while (!strncmp(at, kind, strlen(kind)))
			at = next_line(at);
		return at;
	}
	return "";
}

/* A line is like "  0-7fffffff (prio 0, ram): NAME", or has "alias NAME @TARGET 0-7fffffff". */
struct region {
	struct span span;
	bool is_ram;
	char name[NAME_SIZE];
	char target[NAME_SIZE]; /* empty unless it is an alias */
	uint64_t offset; /* in the target */
};

static bool parse_region(const char *at, struct region *out)
{
	char line[3 * NAME_SIZE], kind[16];

	*out = (struct region){ 0 };
	snprintf(line, sizeof(line), "%.*s", (int)MIN(strcspn(at, "\n"), sizeof(line) - 1), at);
	if (sscanf(line, " %16" SCNx64 "-%16" SCNx64 " (prio %*[-0-9], %15[^)]): %255s",
		   &out->span.first, &out->span.last, kind, out->name) != 4)
		return false;
	out->is_ram = !strcmp(kind, "ram") || !strcmp(kind, "nv-ram");
	if (sscanf(line, "%*[^:]: alias %*[^@]@%255s %16" SCNx64, out->target, &out->offset) != 2)
		*out->target = '\0';
	return true;
}

/* Takes in the part `window` of the section at `at`, which the guest sees from `base` on. */
static int survey_section(struct survey *survey, const char *at, struct span window, uint64_t base,
			  int depth)
{
	struct region root = { 0 }, region;

	parse_region(at, &root);
	for (; *at == ' '; at = next_line(at)) {
		if (!parse_region(at, &region))
			continue;

		uint64_t start = region.span.first - root.span.first;
		uint64_t first = MAX(start, window.first);
		uint64_t last = MIN(region.span.last - root.span.first, window.last);
		uint64_t seen_at = base + (first - window.first), size = last - first + 1;

		if (first > last)
			continue;
		if (survey->edges.count >= 2 * MAX_REGIONS)
			return error_of(ERROR_UNSUPPORTED, "QEMU's memory map has over %d regions",
					MAX_REGIONS);
		if (vector_push(&survey->edges, seen_at) ||
		    vector_push(&survey->edges, seen_at + size))
			return -1;

		uint64_t inside = region.offset + (first - start);

		if (*region.target && depth < MAX_ALIAS_DEPTH &&
		    survey_section(survey,
				   find_section(survey->tree, "memory-region", region.target),
				   (struct span){ inside, inside + size - 1 }, seen_at, depth + 1))
			return -1;
		if (!*region.target && region.is_ram && is_backend(region.name, survey->backends) &&
		    vector_push(&survey->ram, (struct ram_piece){ GPA(seen_at), size, 0 }))
			return -1;
	}
	return 0;
}

static bool may_be_ram(const struct survey *survey, uint64_t address)
{
	for (size_t i = 0; i < survey->ram.count; i++) {
		if (address - survey->ram.items[i].start.value < survey->ram.items[i].size)
			return true;
	}
	return false;
}

static int compare_edges(const void *a, const void *b)
{
	return order_of(*(const uint64_t *)a, *(const uint64_t *)b);
}

static int cut_at_edges(struct survey *survey, struct ram_layout *layout)
{
	uint64_t *edges = survey->edges.items;

	if (!edges)
		return 0;
	qsort(edges, survey->edges.count, sizeof(*edges), compare_edges);
	for (size_t i = 1; i < survey->edges.count; i++) {
		struct ram_piece piece = { GPA(edges[i - 1]), edges[i] - edges[i - 1], 0 };

		if (piece.size && may_be_ram(survey, piece.start.value) &&
		    vector_push(layout, piece))
			return -1;
	}
	return 0;
}

int layout_parse(struct ram_layout *layout, const char *tree, json_object *backends)
{
	struct survey survey = { .tree = tree, .backends = backends };
	const char *memory = find_section(tree, "address-space", "memory");
	struct span all = { 0, ADDRESS_LIMIT - 1 };
	int result = survey_section(&survey, memory, all, 0, 0) ?: cut_at_edges(&survey, layout);

	free(survey.edges.items);
	free(survey.ram.items);
	return result;
}

/* Leaves `host` 0 if something else than a backend's RAM answers there. */
static int find_in_host(struct ram_piece *piece, struct monitor *monitor, json_object *backends)
{
	AUTO_FREE char *text = monitor_human(monitor, "gpa2hva 0x%" PRIx64, piece->start.value);
	char region[NAME_SIZE];
	uint64_t host;

	if (!text)
		return -1;
	if (strstr(text, "is not RAM") || strstr(text, "No memory is mapped"))
		return 0;
	if (sscanf(text, "%*[^(](%255[^)]) is %" SCNx64, region, &host) != 2 || !host ||
	    host >= ADDRESS_LIMIT)
		return error_of(ERROR_UNSUPPORTED, "QEMU does not say where it keeps RAM: %.*s",
				(int)strcspn(text, "\r\n"), text);
	piece->host = is_backend(region, backends) ? host : 0;
	return 0;
}

/* Drops the pieces that are not in the host. */
static void join_neighbours(struct ram_layout *layout)
{
	size_t count = 0;

	for (size_t i = 0; i < layout->count; i++) {
		struct ram_piece *last = &layout->items[MAX(count, 1) - 1], next = layout->items[i];

		if (count && last->start.value + last->size == next.start.value &&
		    last->host + last->size == next.host)
			last->size += next.size;
		else if (next.host)
			layout->items[count++] = next;
	}
	layout->count = count;
}

int layout_query(struct ram_layout *layout, struct monitor *monitor)
{
	AUTO_REPLY *backends = monitor_query(monitor, "query-memdev", NULL);
	AUTO_FREE char *tree = backends ? monitor_human(monitor, "info mtree") : NULL;

	if (!tree || layout_parse(layout, tree, backends))
		return -1;
	for (size_t i = 0; i < layout->count; i++) {
		if (find_in_host(&layout->items[i], monitor, backends))
			return -1;
	}
	join_neighbours(layout);
	return layout->count ? 0 : error_of(ERROR_UNSUPPORTED, "QEMU's memory map shows no RAM");
}
