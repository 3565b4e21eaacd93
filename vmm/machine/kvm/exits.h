/* What a vCPU's thread does when KVM_RUN returns for anything but a doorbell or a signal. */
#pragma once

#include "vmm/machine/kvm/board.h"

/*
 * `failure` is KVM_RUN's errno, or 0. Returns the state that the exit leaves the guest in:
 * MACHINE_LOST, with the error set, if it cannot be served.
 */
enum machine_state exits_serve(struct board *board, struct devices *devices,
			       const struct vcpu *vcpu, int failure);
