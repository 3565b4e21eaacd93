/* Files and folders. A result of type long is 0, or minus an error's number. */
#pragma once

#include "guest/init/text.h"

bool file_exists(const char *path);
bool file_is_link(const char *path);

/* A private, writable copy that is never freed; NULL if the file is missing or empty. */
char *file_map(const char *path, size_t *size);

/* As much as fits, with a NUL behind it. Empty on failure. */
char *file_read(const char *path, char *to, size_t size);

/* `flags` are added to O_WRONLY. */
void file_write(const char *path, long flags, const char *text);

/* Calls `visit` with the name of each entry that does not begin with a dot. */
void folder_visit(const char *path, void (*visit)(const char *folder, const char *name));

/* These make the folders that lead to `path`, and fail if it exists. */
long folder_make(const char *path);
long file_make_link(const char *path, const char *target);
long file_make_device(const char *path, unsigned long number);

/* Where no hard link is possible, `path` becomes a copy, or if that will do, a symbolic link. */
long file_place(const char *path, const char *file, bool link_will_do);
