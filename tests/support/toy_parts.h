/* What the parts of the toy guest ask of each other. Tests use toy_guest.h. */
#pragma once

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "tests/support/toy_code.h"
#include "tests/support/toy_guest.h"

#include <cmocka.h>

/* Where a function that a detour comes into has its call. */
#define TOY_CALL_OFFSET 16
#define TOY_PAST_DIRECT_TEST 12

#define toy_require(condition, ...)            \
	do {                                   \
		if (!(condition)) {            \
			fail_msg(__VA_ARGS__); \
			abort();               \
		}                              \
	} while (0)

/* toy_memory.c */

/* Fails the test for memory that is not there, or has been freed. */
void *toy_at(const struct toy_guest *guest, gva_t address, size_t size);
#define TOY_OBJECT(guest, type, address) ((type *)toy_at(guest, address, sizeof(type)))

/* The guest's own change to its text, and what it expects to find there. */
void toy_poke(struct toy_guest *guest, gva_t address, const void *bytes, size_t size);
uint8_t *toy_own_text(struct toy_guest *guest, gva_t address);

/* 0 if there is no room. */
gva_t toy_allocate(struct toy_guest *guest, size_t size);
void toy_free(struct toy_guest *guest, gva_t address);

/* NULL outside the heap. */
enum toy_page_state *toy_page_state(struct toy_guest *guest, gva_t address);

/* toy_runtime.c: finding the tracer's code and memory, as that code itself would. */

struct exo_anchor *toy_anchor(const struct toy_guest *guest);
const struct exo_resident *toy_resident(const struct toy_guest *guest);
const struct exo_runtime *toy_runtime(struct toy_guest *guest);
struct exo_shared *toy_shared(struct toy_guest *guest);

/* The EXO_STUB_* that a branch to this address enters, or EXO_STUB_COUNT. */
unsigned int toy_stub_at(const struct toy_guest *guest, gva_t address);

/* Likewise an EXO_CODE_*, or EXO_CODE_TOTAL. */
unsigned int toy_code_at(struct toy_guest *guest, gva_t address);

/* Whether the call in `caller` leads to the stub rather than to its callee. */
bool toy_takes_detour(struct toy_guest *guest, enum toy_name caller, unsigned int stub);

uint64_t toy_counter(const struct toy_guest *guest);
uint64_t toy_heartbeat(struct toy_guest *guest);

/* One round of a wait for the host, which starts with `patience` zeroed. */
bool toy_host_is_there(struct toy_guest *guest, struct toy_patience *patience);

/* toy_sites.c: where the bytes of a site lead. */

struct toy_route {
	gva_t ops; /* of the tracer, whose steps come next */
	gva_t jump; /* in place of the body */
	enum toy_tracer tracer; /* of the guest's own, which sees the call */
};

struct toy_route toy_follow_site(struct toy_guest *guest, enum toy_name function);
struct toy_route toy_follow_chain(struct toy_guest *guest, enum toy_name function, gva_t ops);
void toy_check_route(const struct toy_guest *guest, enum toy_name function, struct toy_route route);

/* Makes the site and its record what the guest's ftrace would for this tracer. */
void toy_set_site(struct toy_guest *guest, enum toy_name function, enum toy_tracer tracer);
bool toy_site_is_own(struct toy_guest *guest, enum toy_name function);

/* toy_ftrace.c */

void toy_ftrace_start(struct toy_guest *guest);
void toy_ftrace_tick(struct toy_guest *guest);

/* Could the guest restore this site by itself, if the host died now? */
void toy_check_journal(struct toy_guest *guest, enum toy_name function, gva_t ops);

/* toy_module.c */

void toy_module_start(struct toy_guest *guest);
void toy_module_tick(struct toy_guest *guest);

/* toy_service.c */

void toy_service_tick(struct toy_guest *guest);

/* toy_steps.c */

/* How a call leaves the steps. */
enum toy_exit {
	TOY_GO_ON, /* it has not */
	TOY_EXIT_RESUME,
	TOY_EXIT_CHAIN,
	TOY_EXIT_JUMP,
	TOY_EXIT_RESULT,
	TOY_EXIT_FINISH,
};

/* A call on its way through the steps. At a return, the first word is the result. */
struct toy_walk {
	struct toy_guest *guest;
	struct toy_frame *frame;
	bool returning;
	gva_t step;
	uint64_t outcome; /* the target of a jump, or the result */
};

enum toy_exit toy_walk_steps(struct toy_walk *walk);

/* Without making a call: every way through every site is sound, and its journal would undo it. */
void toy_check_sites(struct toy_guest *guest);

/* toy_records.c */

struct exo_counters *toy_counters(const struct toy_walk *walk);

/* As the trampolines do by themselves. Returns false, having done nothing, without room. */
bool toy_record_quickly(struct toy_walk *walk, unsigned int kind, unsigned int words);

/* EXO_ACTION_RECORD and EXO_ACTION_HYPERCALL. */
enum toy_exit toy_record(struct toy_walk *walk, const struct exo_step *step);
