#include "kernels/ops/param.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/name_list.h"
#include "protocol/dtype.h"

_Static_assert(sizeof(struct param_value) == offsetof(struct param_value, text) + PARAM_TEXT_SIZE,
               "copying a value's text must copy its numbers");

static const char *text_of(const kiln_param *param) {
    return param->type == KILN_VALUE_TEXT && param->value.text ? param->value.text : "";
}

bool param_refuse(const kiln_param *param, const char *wanted, struct error *error) {
    char shown[80];
    switch (param->type) {
    case KILN_VALUE_INT:
        snprintf(shown, sizeof shown, "%" PRId64, param->value.integer);
        break;
    case KILN_VALUE_REAL:
        snprintf(shown, sizeof shown, "%.15g", param->value.real);
        break;
    case KILN_VALUE_COMPLEX:
        snprintf(shown, sizeof shown, "%g%+gj", param->value.parts[0], param->value.parts[1]);
        break;
    case KILN_VALUE_TEXT:
        snprintf(shown, sizeof shown, "\"%.64s\"", text_of(param));
        break;
    case KILN_VALUE_INTS:
        if (param->count == 2 && param->value.ints)
            snprintf(shown, sizeof shown, "%" PRId64 ",%" PRId64, param->value.ints[0], param->value.ints[1]);
        else
            snprintf(shown, sizeof shown, "a list of %" PRIu32, param->count);
        break;
    default:
        snprintf(shown, sizeof shown, "of unknown type %u", (unsigned)param->type);
    }
    return fail(error, KILN_BAD_PARAMETER, "%s is %s but must be %s", param->name, shown, wanted);
}

static bool is_imaginary_unit(char letter) {
    return letter == 'j' || letter == 'J';
}

/* "1.5", "2j", "1+2j", or "(1+2j)" as Python prints it. */
static bool parse_complex(const char *text, double *real, double *imaginary) {
    bool bracketed = *text == '(';
    const char *start = text + bracketed;
    char *end;
    *real = strtod(start, &end);
    if (end == start)
        return false;
    if (is_imaginary_unit(*end)) {
        *imaginary = *real;
        *real = 0;
        end++;
    } else if (*end == '+' || *end == '-') {
        *imaginary = strtod(end, &end);
        if (!is_imaginary_unit(*end++))
            return false;
    }
    return bracketed ? end[0] == ')' && !end[1] : !end[0];
}

static bool as_complex(const kiln_param *param, double *real, double *imaginary) {
    *imaginary = 0;
    switch (param->type) {
    case KILN_VALUE_INT:
        *real = (double)param->value.integer;
        return true;
    case KILN_VALUE_REAL:
        *real = param->value.real;
        return true;
    case KILN_VALUE_COMPLEX:
        *real = param->value.parts[0];
        *imaginary = param->value.parts[1];
        return true;
    default:
        return parse_complex(text_of(param), real, imaginary);
    }
}

static bool as_integer(const kiln_param *param, int64_t *integer) {
    if (param->type == KILN_VALUE_INT) {
        *integer = param->value.integer;
        return true;
    }
    if (param->type == KILN_VALUE_REAL) {
        double real = param->value.real;
        bool whole = fabs(real) <= 0x1p53 && real == floor(real);
        *integer = whole ? (int64_t)real : 0;
        return whole;
    }
    const char *text = text_of(param);
    char *end;
    errno = 0;
    *integer = strtoll(text, &end, 10);
    return end != text && !*end && errno == 0;
}

static bool read_integer(const struct param_spec *spec, const kiln_param *param, int64_t *integer,
                         struct error *error) {
    static const char *const TRUTHS[] = {"false", "true", NULL};
    if (as_integer(param, integer) && *integer >= spec->min && *integer <= spec->max)
        return true;
    *integer = name_index(TRUTHS, text_of(param));
    if (spec->min == 0 && spec->max == 1 && *integer >= 0)
        return true;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "an integer from %" PRId64 " to %" PRId64, spec->min, spec->max);
    return param_refuse(param, wanted, error);
}

static bool read_real(const struct param_spec *spec, const kiln_param *param, double *real,
                      struct error *error) {
    double imaginary;
    bool takes_any = isinf(spec->least) && isinf(spec->most);
    if (as_complex(param, real, &imaginary) && imaginary == 0 &&
        (takes_any || (*real >= spec->least && *real <= spec->most)))
        return true;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "a real number from %g to %g", spec->least, spec->most);
    return param_refuse(param, wanted, error);
}

/* "1,128", or "(1, 128)" and "[1, 128]" as Python prints it. */
static bool parse_pair(const char *text, int64_t pair[2]) {
    const char *closing = *text == '(' ? ")" : *text == '[' ? "]" : "";
    const char *first = text + strlen(closing);
    char *comma, *end;
    errno = 0;
    pair[0] = strtoll(first, &comma, 10);
    if (comma == first || *comma != ',')
        return false;
    pair[1] = strtoll(comma + 1, &end, 10);
    return end != comma + 1 && strcmp(end, closing) == 0 && errno == 0;
}

static bool as_pair(const kiln_param *param, int64_t pair[2]) {
    if (param->type != KILN_VALUE_INTS)
        return parse_pair(text_of(param), pair);
    if (param->count != 2 || !param->value.ints)
        return false;
    memcpy(pair, param->value.ints, 2 * sizeof *pair);
    return true;
}

static bool read_pair(const struct param_spec *spec, const kiln_param *param, int64_t pair[2],
                      struct error *error) {
    if (as_pair(param, pair) && smaller(pair[0], pair[1]) >= spec->min &&
        larger(pair[0], pair[1]) <= spec->max)
        return true;
    char wanted[96];
    snprintf(wanted, sizeof wanted, "two integers from %" PRId64 " to %" PRId64 ", with a comma between",
             spec->min, spec->max);
    return param_refuse(param, wanted, error);
}

static bool read_choice(const struct param_spec *spec, const kiln_param *param, int64_t *index,
                        struct error *error) {
    *index = name_index(spec->choices, text_of(param));
    if (*index >= 0)
        return true;
    char wanted[ERROR_MESSAGE_SIZE];
    snprintf(wanted, sizeof wanted, "one of %s", name_list_of(spec->choices).text);
    return param_refuse(param, wanted, error);
}

static bool read_dtype(const kiln_param *param, int64_t *dtype, struct error *error) {
    *dtype = param->type == KILN_VALUE_INT ? param->value.integer : dtype_from_name(text_of(param));
    if (*dtype > 0 && *dtype < KILN_DTYPE_RESERVED && dtype_block_bytes((kiln_dtype)*dtype))
        return true;
    param_refuse(param, "a dtype, such as f16, bf16 or f32", error);
    error->status = KILN_BAD_DTYPE;
    return false;
}

static bool read_text(const kiln_param *param, char text[PARAM_TEXT_SIZE], struct error *error) {
    size_t length = 0;
    memset(text, 0, PARAM_TEXT_SIZE);
    if (param->type != KILN_VALUE_TEXT || !param->value.text)
        return param_refuse(param, "text", error);
    for (const char *next = param->value.text; *next; next++) {
        if (strchr(" \t\r\n", *next))
            continue;
        if (*next < '!' || *next > '~')
            return param_refuse(param, "printable ASCII", error);
        if (length == PARAM_TEXT_SIZE - 1) {
            char wanted[80];
            snprintf(wanted, sizeof wanted, "at most %d characters, not counting blanks",
                     PARAM_TEXT_SIZE - 1);
            return param_refuse(param, wanted, error);
        }
        text[length++] = *next;
    }
    return true;
}

bool param_read(const struct param_spec *spec, const kiln_param *param, struct param_value *value,
                struct error *error) {
    switch (spec->type) {
    case PARAM_INT:
        return read_integer(spec, param, &value->integer, error);
    case PARAM_CHOICE:
        return read_choice(spec, param, &value->integer, error);
    case PARAM_DTYPE:
        return read_dtype(param, &value->integer, error);
    case PARAM_REAL:
        return read_real(spec, param, &value->real, error);
    case PARAM_PAIR:
        return read_pair(spec, param, value->pair, error);
    case PARAM_TEXT:
        return read_text(param, value->text, error);
    case PARAM_COMPLEX:
        break;
    }
    if (as_complex(param, &value->real, &value->imaginary) && isfinite(value->real) &&
        isfinite(value->imaginary))
        return true;
    return param_refuse(param, "a finite number", error);
}
