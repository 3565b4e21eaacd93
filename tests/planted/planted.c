/*
 * A module with bugs, each set off by a write to a file in /proc/planted. Tests find a line by the
 * word in its "planted:" comment.
 *
 *   width    takes a multiple of 8 up to 4096. Any other number up to that is EINVAL, which is born
 *            in a function that the compiler clones.
 *   session  reads memory that it has just freed.
 *   stray    changes planted_counter through a pointer that has gone astray.
 *   counter  shows planted_counter.
 */
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>

#define STEP 8
#define WIDEST 4096

struct planted_session {
	unsigned long id;
	char name[24];
};

unsigned long planted_counter;
static unsigned int planted_width;
static unsigned long planted_slots[4];
static unsigned long *planted_cursor = planted_slots;
static struct planted_session *planted_current;

unsigned int planted_round(unsigned int width);

/* It is inlined below, and has code of its own too. */
unsigned int planted_round(unsigned int width)
{
	WRITE_ONCE(planted_slots[0], width); /* planted: round */
	return width / STEP * STEP;
}

static noinline int planted_check(unsigned int width, unsigned int step, unsigned int widest)
{
	if (width > widest)
		return -ERANGE; /* planted: erange */
	if (width % step) {
		planted_slots[1]++; /* planted: rejected */
		return -EINVAL; /* planted: einval */
	}
	return 0;
}

static __always_inline int planted_validate(unsigned int width)
{
	return planted_check(width, STEP, WIDEST); /* planted: check */
}

static noinline int planted_set_width(unsigned int width)
{
	int error = planted_validate(width); /* planted: validate */

	if (error == -EINVAL)
		planted_slots[2]++;
	if (error)
		return error;
	planted_width = planted_round(width); /* planted: inlined */
	return 0;
}

static ssize_t planted_width_write(struct file *file, const char __user *text, size_t size,
				   loff_t *position)
{
	unsigned int width;
	int error = kstrtouint_from_user(text, size, 0, &width);

	if (!error)
		error = planted_set_width(width); /* planted: set */
	return error ?: size;
}

static noinline void planted_close(struct planted_session *session)
{
	kfree(session); /* planted: free */
}

static noinline unsigned long planted_id_of(const struct planted_session *session)
{
	return READ_ONCE(session->id); /* planted: use */
}

static ssize_t planted_session_write(struct file *file, const char __user *text, size_t size,
				     loff_t *position)
{
	planted_current = kzalloc(sizeof(*planted_current), GFP_KERNEL);
	if (!planted_current)
		return -ENOMEM;
	planted_close(planted_current);
	WRITE_ONCE(planted_slots[3], planted_id_of(planted_current)); /* planted: guilty */
	return size;
}

static noinline void planted_scribble(unsigned long value)
{
	*READ_ONCE(planted_cursor) = value; /* planted: stray */
}

static ssize_t planted_stray_write(struct file *file, const char __user *text, size_t size,
				   loff_t *position)
{
	WRITE_ONCE(planted_cursor, &planted_counter);
	planted_scribble(0xbad); /* planted: scribble */
	WRITE_ONCE(planted_cursor, planted_slots);
	return size;
}

static int planted_counter_show(struct seq_file *out, void *unused)
{
	seq_printf(out, "%lu\n", planted_counter);
	return 0;
}

static const struct proc_ops width_operations = { .proc_write = planted_width_write };
static const struct proc_ops session_operations = { .proc_write = planted_session_write };
static const struct proc_ops stray_operations = { .proc_write = planted_stray_write };

static noinline struct proc_dir_entry *__init planted_folder(void)
{
	return proc_mkdir("planted", NULL); /* planted: init */
}

static int __init planted_init(void)
{
	struct proc_dir_entry *folder = planted_folder(); /* planted: last */

	asm volatile("nop"); /* with GCC 12, this leaves an odd number of bytes to the page's end */
	if (folder && proc_create("width", 0200, folder, &width_operations) &&
	    proc_create("session", 0200, folder, &session_operations) &&
	    proc_create("stray", 0200, folder, &stray_operations) &&
	    proc_create_single("counter", 0400, folder, planted_counter_show))
		return 0;
	proc_remove(folder);
	return -ENOMEM;
}

static void __exit planted_exit(void)
{
	remove_proc_subtree("planted", NULL);
}

module_init(planted_init);
module_exit(planted_exit);
MODULE_DESCRIPTION("Bugs for a tracer to find");
MODULE_LICENSE("Dual MIT/GPL");
