/* A lock that any thread may hold to read, and that one thread may hold, many times, to write. */
#pragma once

#include <pthread.h>

struct lock {
	pthread_rwlock_t rwlock;
	unsigned int depth; /* of the writer */
};

/* Readers come and go all the time, and must not starve the writer. */
#define LOCK_INITIALIZER ((struct lock){ PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP, 0 })

static inline void lock_write(struct lock *lock)
{
	if (!lock->depth++)
		pthread_rwlock_wrlock(&lock->rwlock);
}

static inline void unlock_write(struct lock *lock)
{
	if (!--lock->depth)
		pthread_rwlock_unlock(&lock->rwlock);
}

static inline void lock_read(struct lock *lock)
{
	pthread_rwlock_rdlock(&lock->rwlock);
}

static inline void unlock_read(struct lock *lock)
{
	pthread_rwlock_unlock(&lock->rwlock);
}
