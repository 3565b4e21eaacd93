/* IP addresses as text. Private to this folder. */
#pragma once

#include "vmm/expr/evaluation.h"

/* The guest's numbers, which are the same on every CPU. */
#define FAMILY_IPV4 2
#define FAMILY_IPV6 10

#define IPV4_SIZE 4
#define IPV6_SIZE 16

/* In place of a size: the address lies in a struct sockaddr of any kind. */
#define IP_IN_SOCKET_ADDRESS 0

/* Of an integer of `size` bytes that was read from an address in network order. */
struct string ip_of_number(struct evaluation *eval, uint64_t family, unsigned __int128 number,
			   size_t size, char room[STRING_ROOM]);

/* Of what lies at `object`, and has `size` bytes. */
struct string ip_read(struct evaluation *eval, uint64_t family, gva_t object, size_t size,
		      char room[STRING_ROOM]);

/* The family of a struct sockaddr. */
uint64_t ip_read_family(struct evaluation *eval, gva_t object);
