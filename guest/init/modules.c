#include "guest/init/modules.h"

#include "guest/init/files.h"
#include "guest/init/system.h"
#include "proto/exec.h"
#include "proto/module_index.h"

#define MS_RDONLY 1
#define LOCK_EX 2
#define MODULE_IS_COMPRESSED 4
#define COMMAND_LINE_SIZE 4096
#define DEEPEST_BUS 4

/* A module that waits for those that it needs. Soft dependencies can form a circle. */
struct loading {
	const char *name;
	const struct loading *parent;
};

static int load_request(const char *request, const char *parameters, const struct loading *parent);

static struct module_cursor whole_index(void)
{
	static const char *index;
	static size_t size;

	if (!index)
		index = file_map(EXEC_MODULE_INDEX, &size) ?: "";
	return (struct module_cursor){ .next = index, .end = index + size };
}

/* The first record's value, or NULL. */
static const char *look_up(enum module_record kind, const char *name)
{
	struct module_cursor cursor = whole_index();

	return module_index_next(&cursor, kind, name) ? cursor.value : NULL;
}

bool modules_know(const char *request)
{
	return look_up(MODULE_FILE, request) || look_up(MODULE_BUILT_IN, request) ||
	       look_up(MODULE_ALIAS, request);
}

static int load_9p(void)
{
	char name[MODULE_NAME_SIZE];

	for (const char *list = EXEC_9P_MODULES; module_list_next(&list, name);)
		if (modules_load(name, ""))
			return -1;
	return 0;
}

/* Only a folder that the guest cannot write may be cached: the host is to see each write. */
int modules_mount_9p(const char *tag, const char *path, bool writable)
{
	char options[128];

	if (load_9p())
		return -1;
	folder_make(path);
	JOIN(options,
	     "trans=virtio,version=9p2000.L,msize=512000,cache=", writable ? "mmap" : "loose");

	long result = call(CALL_MOUNT, tag, path, "9p", writable ? 0 : MS_RDONLY, options);

	if (result == -ENODEV || result == -ENOENT || result == -EINVAL)
		return FAIL("this kernel cannot mount the host's folders (", text_of_error(result),
			    "): it needs CONFIG_NET_9P, CONFIG_NET_9P_VIRTIO, CONFIG_9P_FS and "
			    "CONFIG_VIRTIO_PCI, built in or from --modules DIR");
	return result ? FAIL("cannot mount the host's folder at ", path, ": ",
			     text_of_error(result)) :
			0;
}

const char *modules_serve(unsigned long number)
{
	static char path[64];
	char tag[64], unmounted[80];

	JOIN(tag, EXEC_MODULES_TAG, text_of_number(number));
	JOIN(path, EXEC_FOLDER "/", tag);
	JOIN(unmounted, path, "/unmounted");
	/* vmm has put that file there, and the mount hides it. Several of us may run at once. */
	if (!file_exists(unmounted))
		return path;
	if (load_9p())
		return NULL;

	long lock = call(CALL_OPENAT, AT_FDCWD, EXEC_MODULE_INDEX);

	call(CALL_FLOCK, lock, LOCK_EX);

	int result = file_exists(unmounted) ? modules_mount_9p(tag, path, false) : 0;

	call(CALL_CLOSE, lock);
	return result ? NULL : path;
}

/* The kernel leaves the NAME.PARAMETER words of its command line to modprobe. */
static void add_boot_parameters(char *to, size_t size, const char *name)
{
	char line[COMMAND_LINE_SIZE];

	for (char *at = file_read("/proc/cmdline", line, sizeof(line)); *at;) {
		char *word = at, *dot = NULL;
		bool quoted = false;

		for (; *at && *at != '\n' && (quoted || *at != ' '); at++) {
			quoted ^= *at == '"';
			if (*at == '.' && !dot)
				dot = at;
		}
		if (*at)
			*at++ = '\0';
		if (dot)
			*dot = '\0';
		if (dot && module_names_equal(word, name))
			text_append(to, size, PARTS(dot + 1, " "));
	}
}

static long open_module(const struct module_cursor *module, long *flags)
{
	char path[PATH_SIZE];
	long fd = call(CALL_OPENAT, AT_FDCWD,
		       JOIN(path, EXEC_PACKED_MODULES "/", module->key, ".ko"));

	if (fd >= 0)
		return fd;

	const char *folder = modules_serve(module->folders - 1);

	if (!folder)
		return -1;
	*flags = text_find(module->value, ".ko.") ? MODULE_IS_COMPRESSED : 0;
	fd = call(CALL_OPENAT, AT_FDCWD, JOIN(path, folder, "/", module->value));
	if (fd < 0 && !file_exists(folder))
		return FAIL("the module ", module->key, " is not in the guest: --copy ",
			    module->folder, "/", module->value,
			    " and insmod it, or use QEMU and a kernel with 9p");
	if (fd < 0)
		return FAIL("cannot open the module ", module->folder, "/", module->value, ": ",
			    text_of_error(fd));
	return fd;
}

static int insert(const struct module_cursor *module, const char *parameters)
{
	char all[COMMAND_LINE_SIZE];
	long flags = 0, fd = open_module(module, &flags);

	if (fd < 0)
		return -1;
	all[0] = '\0';
	add_boot_parameters(all, sizeof(all), module->key);

	long result = call(CALL_FINIT_MODULE, fd, APPEND(all, parameters), flags);

	call(CALL_CLOSE, fd);
	if (!result || result == -EEXIST)
		return 0;
	if (flags && result == -EOPNOTSUPP)
		return FAIL(
			"this kernel cannot unpack ", module->folder, "/", module->value,
			": it needs CONFIG_MODULE_DECOMPRESS, or modules that are not compressed");
	return FAIL("cannot load the module ", module->key, ": ",
		    result == -ENOENT ? "Unknown symbol or parameter" : text_of_error(result),
		    "; the kernel's log may say why");
}

static bool is_there_or_coming(const char *name, const struct loading *parent)
{
	char path[PATH_SIZE];

	for (; parent; parent = parent->parent)
		if (text_equals(parent->name, name))
			return true;
	return file_exists(JOIN(path, "/sys/module/", name, "/initstate"));
}

static int load_module(const char *name, const char *parameters, const struct loading *parent)
{
	struct module_cursor module = whole_index();
	char other[MODULE_NAME_SIZE];

	if (!module_index_next(&module, MODULE_FILE, name)) {
		if (look_up(MODULE_BUILT_IN, name) || is_there_or_coming(name, NULL))
			return 0;
		return FAIL("the module ", name, " is missing", parent ? ", which " : "",
			    parent ? parent->name : "", parent ? " needs" : "",
			    ": give its folder with --modules DIR");
	}
	if (is_there_or_coming(module.key, parent))
		return 0;

	const struct loading loading = { module.key, parent };

	for (struct module_cursor wants = whole_index();
	     module_index_next(&wants, MODULE_WANTS, name);)
		while (module_list_next(&wants.value, other))
			load_request(other, "", &loading);
	for (const char *list = look_up(MODULE_NEEDS, name) ?: ""; module_list_next(&list, other);)
		if (load_module(other, "", &loading))
			return -1;
	return insert(&module, parameters);
}

/* Of the modules behind an alias, some may be for another CPU model. One that loads will do. */
static int load_request(const char *request, const char *parameters, const struct loading *parent)
{
	struct module_cursor alias = whole_index();
	bool loaded = false, failed = false;

	if (look_up(MODULE_FILE, request))
		return load_module(request, parameters, parent);
	while (module_index_next(&alias, MODULE_ALIAS, request)) {
		if (load_module(alias.value, parameters, parent))
			failed = true;
		else
			loaded = true;
	}
	return failed && !loaded ? -1 : 0;
}

int modules_load(const char *request, const char *parameters)
{
	return load_request(request, parameters, NULL);
}

static bool has_new_driver;

static void load_driver(const char *folder, const char *device)
{
	char path[PATH_SIZE], alias[MODULE_NAME_SIZE];

	if (file_exists(JOIN(path, folder, "/", device, "/driver")))
		return;
	file_read(JOIN(path, folder, "/", device, "/modalias"), alias, sizeof(alias));
	if (!alias[0])
		return;
	alias[text_length(alias) - 1] = '\0';
	if (modules_load(alias, ""))
		SAY("exotrace-init: ", text_problem);
	has_new_driver |= file_exists(JOIN(path, folder, "/", device, "/driver"));
}

void modules_load_drivers(void)
{
	static const char *const buses[] = { "pci", "virtio", "usb", "scsi" };
	char path[64];

	has_new_driver = true;
	for (int depth = 0; has_new_driver && depth < DEEPEST_BUS; depth++) {
		has_new_driver = false;
		for (size_t i = 0; i < ARRAY_SIZE(buses); i++)
			folder_visit(JOIN(path, "/sys/bus/", buses[i], "/devices"), load_driver);
	}
}
