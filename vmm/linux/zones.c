#include "vmm/linux/zones.h"

#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"

#define MOST_NODES 1024
#define MOST_ZONES 16
#define WORD sizeof(int64_t)

/* -1 if the kernel lacks it. */
static int64_t index_of(const struct kernel *kernel, const char *type_name, const char *name)
{
	struct type type;
	int64_t index;

	return type_find(kernel, type_name, &type) && enumerator_of(type, name, &index) ? index :
											  -1;
}

static gva_t element(gva_t array, int64_t index, uint64_t size)
{
	return array && index >= 0 ? array + index * size : 0;
}

static struct field word_of(struct field array, int64_t index)
{
	if (index < 0 || (uint64_t)index >= array.size / WORD)
		return (struct field){ 0 };
	return (struct field){ array.offset + index * WORD, WORD };
}

gva_t zone_counter(const struct kernel *kernel, const char *item)
{
	return element(core_symbol(kernel, "vm_zone_stat"),
		       index_of(kernel, "enum zone_stat_item", item), WORD);
}

gva_t node_counter(const struct kernel *kernel, const char *item)
{
	return element(core_symbol(kernel, "vm_node_stat"),
		       index_of(kernel, "enum node_stat_item", item), WORD);
}

static struct field own_counter(const struct kernel *kernel, const char *item)
{
	return word_of(field_find(kernel, "zone", "vm_stat"),
		       index_of(kernel, "enum zone_stat_item", item));
}

void zone_layout_find(const struct kernel *kernel, struct zone_layout *out)
{
	struct field marks = field_find(kernel, "zone", "_watermark");
	int64_t normal = index_of(kernel, "enum zone_type", "ZONE_NORMAL");
	struct type mask;

	*out = (struct zone_layout){
		.nodes = core_symbol(kernel, "node_data"),
		.only_node = core_symbol(kernel, "contig_page_data"),
		.zone_size = struct_size(kernel, "zone"),
		.zones = field_find(kernel, "pglist_data", "node_zones"),
		.reserve = field_find(kernel, "pglist_data", "totalreserve_pages"),
		/* WMARK_MIN and WMARK_LOW, whose enum is not in every kernel's BTF. */
		.min_mark = word_of(marks, 0),
		.low_mark = word_of(marks, 1),
		.boost = field_find(kernel, "zone", "watermark_boost"),
		.kept_back = word_of(field_find(kernel, "zone", "lowmem_reserve"), normal),
		.free = own_counter(kernel, "NR_FREE_PAGES"),
		.free_cma = own_counter(kernel, "NR_FREE_CMA_PAGES"),
		.active_file = own_counter(kernel, "NR_ZONE_ACTIVE_FILE"),
		.inactive_file = own_counter(kernel, "NR_ZONE_INACTIVE_FILE"),
		.last_unmovable = normal,
	};
	if (type_find(kernel, "nodemask_t", &mask))
		out->node_mask_size = MIN(type_size(mask), MOST_NODES / 8);
	out->online_nodes =
		element(core_symbol(kernel, "node_states"),
			index_of(kernel, "enum node_states", "N_ONLINE"), out->node_mask_size);
}

/* A sum can be below 0 while the CPUs hold back their parts. */
int64_t page_count(struct reader *reader, gva_t address)
{
	int64_t count;

	if (!address || reader_read(reader, address, &count, sizeof(count)) || count > MOST_PAGES)
		return -1;
	return MAX(count, 0);
}

static int64_t pages_in(struct reader *reader, gva_t zone, struct field field)
{
	int64_t pages = field.size ? page_count(reader, zone + field.offset) : 0;

	return MAX(pages, 0);
}

static int64_t headroom_of(struct reader *reader, const struct zone_layout *layout, gva_t zone)
{
	int64_t low = pages_in(reader, zone, layout->low_mark);
	int64_t files = pages_in(reader, zone, layout->active_file) +
			pages_in(reader, zone, layout->inactive_file);
	int64_t room = pages_in(reader, zone, layout->free) + files - MIN(files / 2, low) -
		       pages_in(reader, zone, layout->free_cma) -
		       pages_in(reader, zone, layout->min_mark) -
		       pages_in(reader, zone, layout->kept_back);

	return MAX(room, 0);
}

static bool add_node(struct reader *reader, const struct zone_layout *layout, gva_t node,
		     struct zone_sums *sums)
{
	int64_t zones = MIN(layout->zones.size / layout->zone_size, MOST_ZONES);
	int64_t reserve = page_count(reader, node + layout->reserve.offset);

	for (int64_t i = 0; i < zones; i++) {
		gva_t zone = node + layout->zones.offset + i * layout->zone_size;

		sums->low_marks += pages_in(reader, zone, layout->low_mark) +
				   pages_in(reader, zone, layout->boost);
		if (sums->headroom >= 0 && i <= layout->last_unmovable)
			sums->headroom += headroom_of(reader, layout, zone);
	}
	sums->reserves += reserve;
	return reserve >= 0;
}

bool zones_sum(struct reader *reader, const struct zone_layout *layout, struct zone_sums *out)
{
	uint8_t online[MOST_NODES / 8];
	gva_t node;

	*out = (struct zone_sums){ .headroom =
					   layout->free.size && layout->kept_back.size ? 0 : -1 };
	if (!layout->zone_size || !layout->reserve.size || !layout->low_mark.size)
		return false;
	if (layout->only_node)
		return add_node(reader, layout, layout->only_node, out);
	if (!layout->nodes || !layout->online_nodes ||
	    reader_read(reader, layout->online_nodes, online, layout->node_mask_size))
		return false;
	for (size_t i = 0; i < 8UL * layout->node_mask_size; i++) {
		if (online[i / 8] >> i % 8 & 1 &&
		    (reader_read(reader, layout->nodes + i * sizeof(node), &node, sizeof(node)) ||
		     !add_node(reader, layout, node, out)))
			return false;
	}
	return true;
}
