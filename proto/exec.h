/* Between vmm and the init that it puts into a guest for --exec and --root. */
#pragma once

#include <stdint.h>

#define EXEC_FOLDER "/.exotrace"
#define EXEC_INIT EXEC_FOLDER "/init"
/* Under this name, the same program loads modules, for the kernel and for the user. */
#define EXEC_PROGRAMS EXEC_FOLDER "/bin"
#define EXEC_MODPROBE EXEC_PROGRAMS "/modprobe"

/* See module_index.h. */
#define EXEC_MODULE_INDEX EXEC_FOLDER "/index"
/* It has NAME.ko for the modules that come with the initramfs. */
#define EXEC_PACKED_MODULES EXEC_FOLDER "/modules"
/* With a folder's number behind it, the 9p tag under which the others are served. */
#define EXEC_MODULES_TAG "exotrace-modules"
#define EXEC_ROOT_TAG "exotrace-root"

/* The modules that mounting a folder of the host takes, as names for modprobe. */
#define EXEC_9P_MODULES "virtio_pci 9pnet_virtio 9p"

/* The console shows this once it takes input for a shell. */
#define EXEC_SHELL_GREETING "exotrace-init: this is a shell in the guest; 'exit' ends both"

/*
 * This file has the token, and then steps, which init takes in order. Each is its kind, a subject
 * and a detail. Both texts end with a NUL, and numbers are decimal.
 */
#define EXEC_PLAN EXEC_FOLDER "/plan"
#define EXEC_MOST_WORDS 32768 /* of arguments, and of variables */

enum exec_step {
	EXEC_CHECK_UNPACKING = 'u', /* fails if the kernel has not unpacked all archives */
	EXEC_LOAD = 'm', /* the module, if there is one */
	EXEC_LOAD_DRIVERS = 'h', /* of all devices that have none */
	EXEC_EXPECT = 'w', /* a path; if it is missing, the detail explains a failure */
	EXEC_ROOT = 'r', /* makes EXEC_ROOT_TAG the root, with its changes kept in memory */
	EXEC_SERVE_MODULES =
		'M', /* mounts the folder with this number, and links the detail to it */
	EXEC_SHARE = 's', /* mounts the detail, a tag, at the path */
	EXEC_ENTER = 'c', /* a folder, which is made if need be */
	EXEC_PLACE = 'p', /* gives the detail, a file, this path too */
	EXEC_OFFER = 'q', /* the same, unless something is there */
	EXEC_PLACE_LINK = 'l', /* a symbolic link to the detail */
	EXEC_OFFER_LINK = 'k',
	EXEC_PLACE_FOLDER = 'd', /* the detail is its mode */
	EXEC_OFFER_DEVICE = 'n', /* the detail is the number of a character device */
	EXEC_VARIABLE = 'e', /* NAME=VALUE */
	EXEC_ARGUMENT = 'a',
	EXEC_GREET = 'g',
	EXEC_RUN = 'x', /* the path; the last step */
};

/* Left at the start of a page, where vmm looks for it once the guest has ended. */
struct exec_verdict {
	uint64_t mark; /* the token's complement, which nothing else in RAM holds */
	uint64_t token;
	uint64_t status; /* as a shell gives it, or EXEC_NOT_STARTED */
	char remark[1000]; /* why it was not started, or what may have made it fail */
};

#define EXEC_NOT_STARTED 256
#define EXEC_VERDICT_ALIGNMENT 4096
