/* What a QEMU that serves a writable folder must not do for its guest. */
#pragma once

/*
 * For the process that is about to become QEMU. It can then make no device node and no set-user-ID
 * file, with which a guest would reach beyond the folder. Returns 0, or minus an error's number.
 */
int confine_for_shares(void);
