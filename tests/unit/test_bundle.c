#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "vmm/base/file.h"
#include "vmm/client/bundle.h"

static char folder[] = "/tmp/exotrace-bundle-XXXXXX";
static int tree;

/* The tree has a link to the folder that it lies in. */
static int set_up(void **state)
{
	if (!mkdtemp(folder) || chdir(folder) || mkdir("tree", 0700) || mkdir("tree/sys", 0700) ||
	    symlink(folder, "tree/sys/out") || symlink("../../escaped", "tree/sys/file"))
		return -1;
	tree = open("tree", O_PATH);
	return tree < 0;
}

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *place)
{
	return remove(path);
}

static int tear_down(void **state)
{
	return nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static int unpack(struct buffer *bundle, bool is_read)
{
	AUTO_CLOSE file = file_in_memory("bundle", bundle->data, bundle->size);

	buffer_free(bundle);
	return bundle_unpack(file, tree, is_read);
}

static void files_come_change_and_go(void **state)
{
	AUTO_BUFFER bundle = { 0 };
	AUTO_BUFFER text = { 0 };

	bundle_printf(&bundle, "sys/a/b/kept", "old");
	bundle_printf(&bundle, "sys/a/gone", "%d", 1);
	assert_int_equal(unpack(&bundle, false), 0);
	assert_int_equal(access("tree/sys/a/gone", F_OK), 0);
	bundle_printf(&bundle, "sys/a/b/kept", "newer");
	bundle_remove(&bundle, "sys/a/gone");
	assert_int_equal(unpack(&bundle, true), 0);
	assert_int_equal(file_append(&text, "tree/sys/a/b/kept", "the file", 100), 0);
	assert_string_equal(buffer_text(&text), "newer");
	assert_int_equal(access("tree/sys/a/gone", F_OK), -1);
}

static void no_path_leads_out_of_the_tree(void **state)
{
	char absolute[sizeof(folder) + 16];
	const char *const paths[] = { "../escaped", "sys/../../escaped", "sys/out/escaped",
				      "sys/file", absolute };
	AUTO_BUFFER bundle = { 0 };

	snprintf(absolute, sizeof(absolute), "%s/escaped", folder);
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		bundle_printf(&bundle, paths[i], "text");
		assert_int_equal(unpack(&bundle, false), -1);
		bundle_printf(&bundle, paths[i], "text");
		unpack(&bundle, true);
		assert_int_equal(access("escaped", F_OK), -1);
	}
}

static void one_that_is_cut_short_is_refused(void **state)
{
	AUTO_BUFFER bundle = { 0 };

	for (size_t size = 1; size < 20; size++) {
		bundle_printf(&bundle, "sys/short", "text");
		bundle.size = size;
		assert_int_equal(unpack(&bundle, false), -1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(files_come_change_and_go),
		cmocka_unit_test(no_path_leads_out_of_the_tree),
		cmocka_unit_test(one_that_is_cut_short_is_refused),
	};

	return cmocka_run_group_tests(tests, set_up, tear_down);
}
