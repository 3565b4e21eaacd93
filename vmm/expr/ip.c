#include "vmm/expr/ip.h"

#include <arpa/inet.h>

static const struct string nothing = { .bytes = "" };

/* 0 after a failure. That a socket is of another kind is an answer, as a NULL pointer is. */
static size_t size_of_family(struct evaluation *eval, uint64_t family, size_t available)
{
	size_t size = family == FAMILY_IPV4 ? IPV4_SIZE : IPV6_SIZE;

	if (eval->failure)
		return 0;
	if (family != FAMILY_IPV4 && family != FAMILY_IPV6) {
		evaluation_fail(eval, "not an IP address");
		eval->kind = FAILURE_NULL;
		return 0;
	}
	return size <= available ? size : evaluation_fail(eval, "too small for an IPv6 address");
}

static struct string print(const void *bytes, size_t size, char room[STRING_ROOM])
{
	inet_ntop(size == IPV4_SIZE ? AF_INET : AF_INET6, bytes, room, STRING_ROOM);
	return (struct string){ room, strlen(room), false };
}

struct string ip_of_number(struct evaluation *eval, uint64_t family, unsigned __int128 number,
			   size_t size, char room[STRING_ROOM])
{
	/* A long that holds more than 32 bits is most likely a pointer that lacks its cast. */
	if (size == sizeof(uint64_t) && (uint64_t)number > UINT32_MAX &&
	    (int64_t)number != (int32_t)number)
		evaluation_fail(eval, "too large for an IPv4 address");
	size = size_of_family(eval, family, size);
	return size ? print(&number, size, room) : nothing;
}

struct string ip_read(struct evaluation *eval, uint64_t family, gva_t object, size_t size,
		      char room[STRING_ROOM])
{
	uint8_t bytes[IPV6_SIZE];

	if (size == IP_IN_SOCKET_ADDRESS) {
		object += family == FAMILY_IPV4 ? offsetof(struct sockaddr_in, sin_addr) :
						  offsetof(struct sockaddr_in6, sin6_addr);
		size = IPV6_SIZE;
	}
	size = size_of_family(eval, family, size);
	return evaluation_read(eval, object, bytes, size) ? print(bytes, size, room) : nothing;
}

uint64_t ip_read_family(struct evaluation *eval, gva_t object)
{
	uint16_t family;

	return evaluation_read(eval, object, &family, sizeof(family)) ? family : 0;
}
