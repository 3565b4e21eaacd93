/*
 * Machine code cannot say this: compilers load an error number long before the test that decides on
 * it, and merge the lines that return the same one.
 */
#include "vmm/linux/debug_errors.h"

#include <ctype.h>
#include <libgen.h>
#include <sys/stat.h>

#include "vmm/base/buffer.h"
#include "vmm/base/file.h"

#define LARGEST_SOURCE (16 * MIB)

struct finder {
	struct debug_file *file;
	Dwarf_Die unit;
	const char *name;
	struct map seen; /* where functions are defined */
	VECTOR(struct source_line) found;
};

/* As far as it takes to follow braces, and to tell code from comments and strings. */
struct reader {
	const char *at;
	unsigned int line;
	unsigned int depth;
	const char *previous; /* the end of the last token */
};

static bool read_if_older(struct buffer *text, const char *path, time_t built_at)
{
	struct stat status;

	return path && !stat(path, &status) && S_ISREG(status.st_mode) &&
	       status.st_mtime <= built_at &&
	       !file_append(text, path, "the source", LARGEST_SOURCE);
}

/* Where it was when it was compiled; or the tree has been moved since, and has vmlinux in it. */
static bool read_source(struct finder *finder, const char *name, struct buffer *text)
{
	struct debug_file *file = finder->file;
	const char *whole = debug_whole_path(file, &finder->unit, name);
	const char *shown = debug_shown_path(file, &finder->unit, name);
	AUTO_FREE char *vmlinux = file->kernel ? duplicate(file->kernel->elf->path) : NULL;
	AUTO_FREE char *moved = vmlinux && shown ? path_join(dirname(vmlinux), shown) : NULL;

	return read_if_older(text, whole && *whole == '/' ? whole : NULL, file->elf->changed_at) ||
	       read_if_older(text, moved, file->elf->changed_at);
}

static const char *end_of_quote(const char *at)
{
	char quote = *at++;

	while (*at && *at != quote && *at != '\n')
		at += *at == '\\' && at[1] ? 2 : 1;
	return at + (*at == quote);
}

static void advance(struct reader *reader)
{
	const char *at = reader->at, *end = at + 1;

	if (text_behind(at, "/*"))
		end = strstr(at + 2, "*/") ? strstr(at + 2, "*/") + 2 : strchr(at, '\0');
	else if (text_behind(at, "//"))
		end = strchrnul(at, '\n');
	else if (*at == '"' || *at == '\'')
		end = end_of_quote(at);
	else if (!isspace((unsigned char)*at))
		reader->previous = end;
	reader->depth += (*at == '{') - (*at == '}');
	for (; reader->at < end; reader->at++)
		reader->line += *reader->at == '\n';
}

static bool is_comparison(const char *text)
{
	return text_behind(text, "==") || text_behind(text, "!=");
}

/* Inside a body, so there is enough text before it. */
static bool makes_error(const struct reader *reader, const char *name)
{
	const char *rest = *reader->at == '-' ? text_behind(reader->at + 1, name) : NULL;

	return rest && !isalnum((unsigned char)*rest) && *rest != '_' &&
	       !is_comparison(reader->previous - 2) && !text_behind(reader->previous - 4, "case") &&
	       !is_comparison(rest + strspn(rest, " "));
}

/* Braces that #if leaves unbalanced must not carry the search into the next function. */
static void scan_body(struct finder *finder, const char *text, struct source_line place)
{
	struct reader reader = { .at = text, .line = 1, .previous = text };

	while (*reader.at && reader.line < place.line)
		reader.line += *reader.at++ == '\n';
	while (*reader.at && *reader.at != '{' && *reader.at != ';')
		advance(&reader);
	if (*reader.at != '{' || reader.at - text < (ptrdiff_t)strlen("case"))
		return;
	place.line = 0;
	for (advance(&reader); *reader.at && reader.depth && !text_behind(reader.at, "\n}");
	     advance(&reader)) {
		if (place.line == reader.line || !makes_error(&reader, finder->name))
			continue;
		place.line = reader.line;
		if (vector_push(&finder->found, place))
			return;
	}
}

/* A function that a macro defines has another's name on its line. */
static bool is_named_on_line(const char *text, const struct source_line *place)
{
	const char *system_call = strstr(place->function, "_sys_");
	const char *name = system_call ? system_call + strlen("_sys_") : place->function;

	for (unsigned int line = 1; text && line < place->line; line++)
		text = strchr(text, '\n') ? strchr(text, '\n') + 1 : NULL;
	return text && memmem(text, strcspn(text, "\n"), name, strlen(name));
}

/* A function may be inlined many times, and one line defines all three of a system call. */
static bool is_first_visit(struct finder *finder, const struct source_line *place)
{
	const uintptr_t key[] = { (uintptr_t)place->file, place->line };

	return !map_find(&finder->seen, key, sizeof(key)) &&
	       map_get(&finder->seen, key, sizeof(key));
}

static void scan_function(void *context, Dwarf_Die *function)
{
	struct finder *finder = context;
	const char *source = debug_defining_file(function);
	AUTO_BUFFER text = { 0 };
	int line = 0;

	dwarf_decl_line(function, &line);

	struct source_line place = { dwarf_diename(function),
				     debug_shown_path(finder->file, &finder->unit, source), line };

	if (place.function && place.file && line && is_first_visit(finder, &place) &&
	    read_source(finder, source, &text) && is_named_on_line(buffer_text(&text), &place))
		scan_body(finder, buffer_text(&text), place);
}

static struct source_lines *find(struct debug_file *file, Dwarf_Addr address, const char *name)
{
	struct debug_scopes scopes;

	if (!debug_file_scopes(file, address, &scopes) || !scopes.count)
		return NULL;

	struct finder finder = { file, scopes.unit, .name = name };

	scan_function(&finder, &scopes.dies[0]);
	debug_each_inlined(&scopes.dies[0], scan_function, &finder);

	size_t size = finder.found.count * sizeof(struct source_line);
	struct source_lines *lines = size ? allocate(1, sizeof(*lines) + size) : NULL;

	if (lines) {
		lines->count = finder.found.count;
		memcpy(lines->items, finder.found.items, size);
	}
	free(finder.found.items);
	map_free(&finder.seen);
	return lines;
}

const struct source_lines *debug_error_lines(struct debug_file *file, Dwarf_Addr address,
					     const char *name)
{
	bool is_known;
	struct source_lines **answer = debug_file_answer(file, address, name, &is_known);

	if (answer && !is_known)
		*answer = find(file, address, name);
	return answer ? *answer : NULL;
}
