/* Sets of cells, from grids, files, presets and models. */
#ifndef KILN_MEASURE_CELL_SET_H
#define KILN_MEASURE_CELL_SET_H

#include "kernels/measure/cell.h"

enum {
    CELL_SET_MAX = 20000
};

/* Zero it. Texts are as cell_format gives them, so each parses, and none is there twice. */
struct cell_set {
    char **texts;
    size_t count;
};

/* Whether a word of a command line goes on with the cell before it. Accepts NULL. */
bool continues_cell(const char *word);

/* These append, and their messages name the file and the line. */

/* One cell, or a grid of them: `linear x={1,8}x4096 w=6144x4096`. */
bool cell_set_add(struct cell_set *set, const char *line, struct error *error);
/* The same, with definitions that the line may use. */
bool cell_set_add_using(struct cell_set *set, const char *line, const char *definitions, struct error *error);
/* The same from a command line, in quotes or not. It moves `*words`, which end with NULL, past the cell. */
bool cell_set_take_words(struct cell_set *set, char ***words, struct error *error);
bool cell_set_add_file(struct cell_set *set, const char *path, struct error *error);
/* One name, or several with commas between. An unknown one fails with the list of presets. */
bool cell_set_add_preset(struct cell_set *set, const char *names, struct error *error);

/* What is NULL takes its default. */
struct model_options {
    const char *dtype; /* by default the model's, or else bf16 */
    const char *rows;  /* "1,8,32,512,2048": up to 64 are decode steps, and more a prefill */
};

/* The calls of a model's layers. `path` is a config.json, or the folder that holds one. */
bool cell_set_add_model(struct cell_set *set, const char *path, struct model_options options,
                        struct error *error);

/* Needed after a failure too. */
void cell_set_free(struct cell_set *set);

#endif
