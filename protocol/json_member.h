/* Members of a JSON object, which may be NULL. One that is absent or of another type reads as "", 0 or false.
 */
#ifndef KILN_PROTOCOL_JSON_MEMBER_H
#define KILN_PROTOCOL_JSON_MEMBER_H

#include <jansson.h>
#include <stdbool.h>

static inline const char *member_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline double member_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static inline bool member_flag(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_true(value);
}

#endif
