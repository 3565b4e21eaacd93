#include "vmm/trace/handler.h"

#include <dlfcn.h>

#include "proto/exotrace.h"
#include "vmm/base/error.h"
#include "vmm/linux/generated.h"
#include "vmm/trace/words.h"

#define MOST_TEXT 4096
#define MOST_NOTES 65536

struct handler {
	char *path;
	const char *argument;
	void *library;
	const struct exotrace_handler *callbacks;
	struct handler_host host;
	void *state;
	bool loaded;
};

struct guest_view {
	struct exotrace_guest public;
	const struct handler *handler;
	const struct call *call; /* NULL in load and unload */
};

struct call_view {
	struct exotrace_call public;
	struct guest_view guest;
	struct exo_answer *answer;
	struct buffer *notes;
	size_t notes_start;
	char comm[TASK_COMM_SIZE + 1];
};

static struct call_view *view_of(const struct exotrace_call *call)
{
	return container_of(call, struct call_view, public);
}

static const struct guest_view *guest_of(const struct exotrace_guest *guest)
{
	return container_of(guest, struct guest_view, public);
}

static const struct parameter *parameter_of(const struct call *call, unsigned int n)
{
	const struct prototype *prototype = call->function->prototype;

	return n < prototype->count && prototype->parameters[n].words ? &prototype->parameters[n] :
									NULL;
}

/* Of an event. A string or an array gives 0. */
static uint64_t get_field(const struct call *call, unsigned int n)
{
	const struct prototype *prototype = call->function->prototype;
	struct value value;

	if (!prototype->event || n >= prototype->count)
		return 0;
	value_of_parameter(call, &prototype->parameters[n], &value);
	return value.bytes ? 0 : value.bits;
}

static uint64_t get_argument(const struct call_view *view, unsigned int n)
{
	const struct call *call = view->guest.call;
	const struct parameter *parameter = parameter_of(call, n);
	unsigned int registers = kernel_arch(view->guest.handler->host.kernel)->argument_registers;

	if (!parameter)
		return get_field(call, n);
	return word_value(view->answer && parameter->word < registers ?
				  view->answer->words[parameter->word] :
				  call->words[parameter->word],
			  parameter);
}

static uint64_t api_get(const struct exotrace_call *public, enum exotrace_value what,
			unsigned int n)
{
	const struct call_view *view = view_of(public);
	const struct call *call = view->guest.call;
	uint64_t changes = view->answer ? view->answer->flags : 0;

	switch (what) {
	case EXOTRACE_ARGUMENT:
		return get_argument(view, n);
	case EXOTRACE_STACK_POINTER:
		return call->sp;
	case EXOTRACE_INSTRUCTION_POINTER:
		return changes & EXO_ANSWER_JUMP ? view->answer->ip : call->function->address;
	case EXOTRACE_CALLER:
		return call->caller;
	case EXOTRACE_RETURN_VALUE:
		return word_value(changes & EXO_ANSWER_RESULT ? view->answer->result : call->ret,
				  &call->function->prototype->result);
	case EXOTRACE_DURATION:
		return call->duration;
	case EXOTRACE_CPU:
		return call->cpu;
	case EXOTRACE_PID:
		return call->pid;
	case EXOTRACE_TID:
		return call->tid;
	case EXOTRACE_CURRENT:
		return call->task;
	}
	return 0;
}

static int api_set(struct exotrace_call *public, enum exotrace_value what, unsigned int n,
		   uint64_t value)
{
	const struct call_view *view = view_of(public);
	const struct handler_host *host = &view->guest.handler->host;
	const struct call *call = view->guest.call;
	const struct parameter *parameter = parameter_of(call, n);
	struct exo_answer *answer = view->answer;

	if (!answer || !host->allow_writes || call->function->is_instant)
		return -1;
	/* A system call's arguments are only copies of the user's registers. */
	if (call->function->source == SOURCE_SYSCALL && what != EXOTRACE_RETURN_VALUE)
		return -1;
	if (what == EXOTRACE_RETURN_VALUE && n == call->returned) {
		answer->flags |= EXO_ANSWER_RESULT;
		answer->result = word_for(value, &call->function->prototype->result);
	} else if (what == EXOTRACE_INSTRUCTION_POINTER && !call->returned) {
		answer->flags |= EXO_ANSWER_JUMP;
		answer->ip = value;
	} else if (what == EXOTRACE_ARGUMENT && !call->returned && parameter &&
		   parameter->words == 1 &&
		   parameter->word < kernel_arch(host->kernel)->argument_registers) {
		answer->flags |= EXO_ANSWER_WORDS;
		answer->words[parameter->word] = word_for(value, parameter);
	} else {
		return -1;
	}
	return 0;
}

static const char *api_function(const struct exotrace_call *public)
{
	return view_of(public)->guest.call->function->name;
}

static const char *api_comm(const struct exotrace_call *public)
{
	struct call_view *view = view_of(public);

	memcpy(view->comm, view->guest.call->comm, TASK_COMM_SIZE);
	view->comm[TASK_COMM_SIZE] = '\0';
	return view->comm;
}

static void api_emit(struct exotrace_call *public, const char *kind, const char *message)
{
	const struct call_view *view = view_of(public);
	const char *texts[] = { kind ?: "", message ?: "" };

	if (view->notes->size - view->notes_start > MOST_NOTES)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		buffer_append(view->notes, texts[i], strnlen(texts[i], MOST_TEXT));
		buffer_putc(view->notes, '\0');
	}
}

static void api_notice(struct exotrace_guest *public, const char *message)
{
	const struct guest_view *guest = guest_of(public);

	if (!guest->call && message)
		guest->handler->host.notice(guest->handler->host.context, message);
}

static const struct kernel *kernel_of(const struct exotrace_guest *public)
{
	return guest_of(public)->handler->host.kernel;
}

static gva_t task_of(const struct exotrace_guest *public)
{
	return guest_of(public)->call ? guest_of(public)->call->task : 0;
}

static int api_read(struct exotrace_guest *guest, uint64_t address, void *to, size_t size)
{
	return kernel_read_as(kernel_of(guest), task_of(guest), address, to, size);
}

static int api_read_string(struct exotrace_guest *guest, uint64_t address, char *to, size_t size)
{
	return kernel_read_string(kernel_of(guest), task_of(guest), address, to, size);
}

static uint64_t api_symbol(struct exotrace_guest *guest, const char *name)
{
	return symbol_address(kernel_of(guest), name);
}

static const char *api_symbol_name(struct exotrace_guest *guest, uint64_t address)
{
	struct symbol symbol;

	if (symbol_at(kernel_of(guest), address, &symbol) ||
	    generated_symbol_at(kernel_of(guest), address, &symbol))
		return symbol.name;
	return NULL;
}

static int api_member(struct exotrace_guest *guest, const char *name, const char *path,
		      size_t *offset, size_t *size)
{
	struct member member;
	struct type type;

	if (!type_find(kernel_of(guest), name, &type) || !type_member(type, path, &member) ||
	    member.bit_size)
		return -1;
	if (offset)
		*offset = member.offset;
	if (size)
		*size = member.size;
	return 0;
}

static const struct exotrace_api api = {
	api_get,  api_set,	   api_function, api_comm,	  api_emit,   api_notice,
	api_read, api_read_string, api_symbol,	 api_symbol_name, api_member,
};

static int open_library(struct handler *handler)
{
	AUTO_BUFFER path = { 0 };

	/* Without a slash, dlopen() would search the system's libraries. */
	buffer_printf(&path, "%s%s", strchr(handler->path, '/') ? "" : "./", handler->path);
	handler->library = dlopen(buffer_text(&path), RTLD_NOW | RTLD_LOCAL);
	if (!handler->library)
		return error_of(ERROR_NOT_FOUND, "cannot load the handler: %s", dlerror());
	handler->callbacks = dlsym(handler->library, "exotrace_handler");
	if (!handler->callbacks)
		return error_of(ERROR_USAGE, "%s is not a handler: it has no EXOTRACE_HANDLER()",
				handler->path);
	if (handler->callbacks->version < 1 || handler->callbacks->version > EXOTRACE_API_VERSION)
		return error_of(
			ERROR_UNSUPPORTED,
			"%s was built for version %u of exotrace.h, and this vmm knows up to %u",
			handler->path, handler->callbacks->version, EXOTRACE_API_VERSION);
	return 0;
}

struct handler *handler_open(const char *name)
{
	struct handler *handler = allocate(1, sizeof(*handler));

	if (!handler || !(handler->path = duplicate(name))) {
		free(handler);
		return NULL;
	}

	char *suffix = strstr(handler->path, ".so:");
	char *colon = strchr(suffix ?: handler->path, ':');

	handler->argument = colon ? colon + 1 : "";
	if (colon)
		*colon = '\0';
	if (!open_library(handler))
		return handler;
	handler_close(handler);
	return NULL;
}

void handler_close(struct handler *handler)
{
	if (!handler)
		return;
	handler_unload(handler);
	if (handler->library)
		dlclose(handler->library);
	free(handler->path);
	free(handler);
}

bool handler_wants_returns(const struct handler *handler)
{
	return handler->callbacks->ret;
}

int handler_load(struct handler *handler, const struct handler_host *host)
{
	struct guest_view guest = { { &api }, handler, NULL };
	const char *refusal = NULL;

	handler->host = *host;
	handler->state = NULL;
	if (handler->callbacks->load)
		refusal =
			handler->callbacks->load(&guest.public, handler->argument, &handler->state);
	if (refusal)
		return error_set("%s: %s", handler->path, refusal);
	handler->loaded = true;
	return 0;
}

void handler_unload(struct handler *handler)
{
	struct guest_view guest = { { &api }, handler, NULL };

	if (handler->loaded && handler->callbacks->unload)
		handler->callbacks->unload(&guest.public, handler->state);
	handler->loaded = false;
}

void handler_run(const struct handler *handler, const struct call *call, struct exo_answer *answer,
		 struct buffer *notes)
{
	void (*callback)(struct exotrace_call *, void *) =
		call->returned ? handler->callbacks->ret : handler->callbacks->entry;
	struct call_view view = {
		.public = { &api, &view.guest.public },
		.guest = { { &api }, handler, call },
		.answer = answer,
		.notes = notes,
		.notes_start = notes->size,
	};

	if (callback && handler->loaded)
		callback(&view.public, handler->state);
}
