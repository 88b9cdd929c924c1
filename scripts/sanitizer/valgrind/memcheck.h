/*
 * AddressSanitizer alone sees a memory context as a few large blocks, and the shared buffers as one.
 * A server that is built for Valgrind says which bytes of them are in use, so this header takes the
 * place of Valgrind's and passes that on. Then it is an error to touch a freed chunk, the bytes past a
 * chunk's end, or a page that is not pinned.
 */
#ifndef BRISK_MEMCHECK_H
#define BRISK_MEMCHECK_H

#include <sanitizer/asan_interface.h>

#define VALGRIND_MAKE_MEM_NOACCESS(start, size) __asan_poison_memory_region(start, size)
#define VALGRIND_MAKE_MEM_UNDEFINED(start, size) __asan_unpoison_memory_region(start, size)
#define VALGRIND_MAKE_MEM_DEFINED(start, size) __asan_unpoison_memory_region(start, size)
#define VALGRIND_MEMPOOL_ALLOC(pool, start, size) __asan_unpoison_memory_region(start, size)
#define VALGRIND_MEMPOOL_CHANGE(pool, old, start, size) __asan_unpoison_memory_region(start, size)

/* A server with assertions closes each chunk as it wipes it, so it needs none of these. */
#define VALGRIND_CREATE_MEMPOOL(pool, ...) ((void) (pool))
#define VALGRIND_DESTROY_MEMPOOL(pool) ((void) (pool))
#define VALGRIND_MEMPOOL_FREE(pool, start) ((void) (pool))

/* The sanitizer does not know whether a byte has been written. */
#define VALGRIND_CHECK_MEM_IS_DEFINED(start, size) ((void) 0)
#define VALGRIND_COUNT_ERRORS 0
#define VALGRIND_PRINTF(...) ((void) 0)

/*
 * Every program of the server includes this, since sudo would drop options from the environment.
 * They all leave memory to the system at their end, and the server measures the depth of its real stack.
 */
__attribute__((weak, visibility("default"))) const char *
__asan_default_options(void)
{
	return "abort_on_error=1:allocator_may_return_null=1:detect_leaks=0:detect_stack_use_after_return=0"
		":malloc_context_size=0:quarantine_size_mb=16";
}

#endif
