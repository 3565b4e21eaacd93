/*
 * The computer that a guest of this host sees around its vCPUs and devices: the interrupt
 * controller, the small devices, and the tables that tell a kernel of them. It lasts for one boot.
 */
#pragma once

#include "vmm/machine/kvm/devices.h"
#include "vmm/machine/kvm/irqchip.h"
#include "vmm/machine/kvm/vm.h"
#include "vmm/machine/launch.h"

struct board;

/* Before the vCPUs exist. It is one allocation, for free(). */
struct board *board_create(const struct vm *vm, struct devices *devices);

/* Once they are set up: loads the kernel, describes the board, and points vCPU 0 at the entry. */
int board_boot(struct board *board, const struct boot_files *files, const char *command_line);

struct irqchip *board_irqchip(struct board *board);

/* EXO_DOORBELL_NATIVE or EXO_DOORBELL_STORE. */
int board_doorbell_way(const struct board *board);

/*
 * Each says whether it knew the exit or the guest-physical address, and so has served it. `state`
 * is changed where the guest powers off or resets.
 */
bool board_recognise_doorbell(struct kvm_run *run, uint64_t *line);
bool board_serve_exit(struct board *board, struct kvm_run *run, enum machine_state *state);
bool board_access(struct board *board, struct access *access);
