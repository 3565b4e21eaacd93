#include "vmm/machine/cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"

char *cache_path(const char *kind, const char *name)
{
	const char *own = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
	bool has_own = own && own[0] == '/';
	char *path;

	if ((!has_own && (!home || !home[0])) ||
	    asprintf(&path, "%s%s/exotrace/%s/%s", has_own ? own : home, has_own ? "" : "/.cache",
		     kind, name) < 0)
		return NULL;
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	return path;
}

int cache_write(const char *path, const void *bytes, size_t size)
{
	AUTO_BUFFER partial = { 0 };

	buffer_printf(&partial, "%s.XXXXXX", path);

	AUTO_CLOSE fd = partial.failed ? -1 : mkostemp((char *)buffer_text(&partial), O_CLOEXEC);

	if (fd >= 0 && write(fd, bytes, size) == (ssize_t)size && !fsync(fd) &&
	    !rename(partial.data, path))
		return 0;
	error_errno("cannot write the cache %s", path);
	if (fd >= 0)
		unlink(partial.data);
	return -1;
}
