/* Where one output's bytes go. The first failure is kept, and later writes do nothing. */
#pragma once

#include <sys/stat.h>

#include "vmm/base/buffer.h"

struct output_file {
	struct buffer pending; /* formats append here */
	/* Ends the file after every write, and is overwritten by the next. A pipe gets it once. */
	const char *trailer;
	bool stale; /* set by a format that writes its file whole: there is something new */

	char *name; /* for messages */
	char *real_path; /* of a regular file that we opened; else NULL */
	int descriptor;
	struct stat identity;
	bool is_stdout;
	bool created; /* by us, and still unused */
	off_t size; /* without the trailer */
	char *temporary; /* the path of a replacement in the making */
	int failure; /* an errno */
	const char *failed_step;
};

bool file_names_stdout(const char *path);

/* Leaves an existing file as it is. On failure there is nothing to close. */
int file_open(struct output_file *file, const char *path);

/* From here on the file is ours: it stays when it is closed, and `empty` empties it. */
void file_claim(struct output_file *file, bool empty);

/* Writes what is pending, which must end where a reader may stop. */
void file_flush(struct output_file *file);

/* Writes what is pending and then these bytes. */
void file_write(struct output_file *file, const void *bytes, size_t size);

/* The same with bytes from another file. */
void file_copy(struct output_file *file, int from, off_t offset, size_t size);

/*
 * What is written between these two takes the place of a regular file's contents: at one stroke,
 * unless its folder cannot be written. Anything else just gets the bytes.
 */
void file_begin_replacement(struct output_file *file);
void file_end_replacement(struct output_file *file);

/* A nameless file for scratch data, beside the output if possible; or -1 after file_fail(). */
int file_open_scratch(struct output_file *file);

/* `step` completes "cannot ... FILE". */
void file_fail(struct output_file *file, const char *step, int number);

/* 0, or -1 with the error set to the file's failure. */
int file_check(const struct output_file *file);

/* Flushes and frees. Returns as file_check(). */
int file_finish(struct output_file *file);

/* Opens, fills and finishes a file. A reader that has had enough is no failure. */
int file_put(const char *path, const struct buffer *contents);

/* Writes all the bytes, also to a descriptor that does not block. Returns how many it could. */
size_t write_fully(int descriptor, const void *bytes, size_t size);
