/* Filling a table of functions from a vendor's library. */
#ifndef KILN_GPU_SYMBOLS_H
#define KILN_GPU_SYMBOLS_H

#include <stddef.h>

struct symbol {
    const char *name;
    void *slot; /* a function pointer's address */
};

/* For an ABI's X(symbol, parameters) list: a member that points to that function. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define SYMBOL_POINTER(symbol, parameters) int(*symbol) parameters;

/* Returns the name of the first symbol that the library lacks, or NULL once all slots are set. */
const char *symbols_bind(void *library, const struct symbol *symbols, size_t count);

#endif
