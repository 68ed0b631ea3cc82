#ifndef KILN_PROTOCOL_BOM_H
#define KILN_PROTOCOL_BOM_H

#include <string.h>

/* The length of the UTF-8 byte order mark that the text starts with, or 0. */
static inline size_t bom_size(const char *text, size_t size) {
    static const char BOM[] = "\xef\xbb\xbf";
    return size >= strlen(BOM) && memcmp(text, BOM, strlen(BOM)) == 0 ? strlen(BOM) : 0;
}

#endif
