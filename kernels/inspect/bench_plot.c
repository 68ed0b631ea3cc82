/* The results of `kiln bench` as an SVG roofline plot, with numbered points and a list of their cells. */
#include <math.h>
#include <string.h>

#include "kernels/inspect/bench.h"
#include "protocol/dtype.h"

enum {
    WIDTH = 1100,
    LEFT = 80,
    RIGHT = WIDTH - 30,
    TOP = 50,
    BOTTOM = 600,
    LIST_TOP = BOTTOM + 75,
    LINE = 16,
    LISTED_CHARACTERS = 112,
    MOST_LABELS = 200,
};

static const char *const COLOURS[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"};

/* In powers of ten. */
struct axis {
    double low, high;
};

struct point {
    double x, y;
};

struct plot {
    const struct bench_report *report;
    FILE *file;
    struct axis intensity, rate; /* FLOP a byte, and TFLOP/s */
    struct point labels[MOST_LABELS];
    int label_count;
};

static void put_text(FILE *file, const char *text, size_t most) {
    char safe[CELL_TEXT_SIZE];
    text_escape(safe, most + 1 < sizeof safe ? most + 1 : sizeof safe, text);
    for (const char *at = safe; *at; at++) {
        const char *entity = *at == '<' ? "&lt;" : *at == '>' ? "&gt;" : *at == '&' ? "&amp;" : NULL;
        if (entity)
            fputs(entity, file);
        else
            fputc(*at, file);
    }
    if (strlen(text) > most)
        fputs("…", file);
}

static bool is_plotted(const struct bench_result *result) {
    return result->failure.status == KILN_OK && result->measured.cost.flops > 0;
}

static struct point value_of(const struct bench_result *result) {
    const struct measurement *measured = &result->measured;
    return (struct point){measured->cost.flops / measured->cost.bytes,
                          measured->cost.flops / measured->seconds * 1e-12};
}

/* Where a roof of arithmetic meets that of memory. */
static struct point ridge_of(const struct roofline *roofline, int dtype) {
    double rate = roofline->arithmetic[dtype].rate;
    return (struct point){roofline->memory.rate > 0 ? rate / roofline->memory.rate : 1, rate * 1e-12};
}

static void cover(struct axis *axis, double value) {
    const double margin = 0.1;
    axis->low = fmin(axis->low, floor(log10(value) - margin));
    axis->high = fmax(axis->high, ceil(log10(value) + margin));
}

static void choose_axes(struct plot *plot) {
    const struct bench_report *report = plot->report;
    plot->intensity = plot->rate = (struct axis){INFINITY, -INFINITY};
    for (int dtype = 0; dtype < ROOFLINE_DTYPES; dtype++) {
        struct point ridge = ridge_of(&report->roofline, dtype);
        if (ridge.y > 0) {
            cover(&plot->intensity, ridge.x / 2);
            cover(&plot->intensity, ridge.x * 2);
            cover(&plot->rate, ridge.y);
        }
    }
    for (size_t i = 0; i < report->count; i++) {
        if (is_plotted(&report->results[i])) {
            cover(&plot->intensity, value_of(&report->results[i]).x);
            cover(&plot->rate, value_of(&report->results[i]).y);
        }
    }
}

static double along(struct axis axis, double value) {
    return (log10(value) - axis.low) / (axis.high - axis.low);
}

static struct point place(const struct plot *plot, struct point value) {
    return (struct point){LEFT + along(plot->intensity, value.x) * (RIGHT - LEFT),
                          BOTTOM - along(plot->rate, value.y) * (BOTTOM - TOP)};
}

static const char *colour_of(const struct roofline *roofline, int dtype) {
    size_t earlier = 0;
    for (int each = 0; each < dtype; each++)
        earlier += roofline->arithmetic[each].rate > 0;
    return COLOURS[earlier % (sizeof COLOURS / sizeof *COLOURS)];
}

static void draw_line(FILE *file, struct point from, struct point to, const char *colour, int width) {
    fprintf(file, "<path d='M%.1f %.1fL%.1f %.1f' stroke='%s' stroke-width='%d'/>\n", from.x, from.y, to.x,
            to.y, colour, width);
}

static void draw_axes(const struct plot *plot) {
    FILE *file = plot->file;
    for (int power = (int)plot->intensity.low; power <= plot->intensity.high; power++) {
        double x = place(plot, (struct point){pow(10, power), 1}).x;
        draw_line(file, (struct point){x, TOP}, (struct point){x, BOTTOM}, "#ddd", 1);
        fprintf(file, "<text x='%.1f' y='%d' text-anchor='middle'>%g</text>\n", x, BOTTOM + 18,
                pow(10, power));
    }
    for (int power = (int)plot->rate.low; power <= plot->rate.high; power++) {
        double y = place(plot, (struct point){1, pow(10, power)}).y;
        draw_line(file, (struct point){LEFT, y}, (struct point){RIGHT, y}, "#ddd", 1);
        fprintf(file, "<text x='%d' y='%.1f' text-anchor='end'>%g</text>\n", LEFT - 6, y + 4, pow(10, power));
    }
    fprintf(file, "<text x='%d' y='%d' text-anchor='middle'>FLOP for each byte</text>\n", (LEFT + RIGHT) / 2,
            BOTTOM + 40);
    fprintf(file, "<text transform='translate(20 %d) rotate(-90)' text-anchor='middle'>TFLOP/s</text>\n",
            (TOP + BOTTOM) / 2);
}

/* Their names stand in the top left corner, which lies above every roof. */
static void draw_roofs(const struct plot *plot) {
    const struct roofline *roofline = &plot->report->roofline;
    double bandwidth = roofline->memory.rate * 1e-12, highest = 0;
    int y = TOP + 20;
    for (int dtype = 0; dtype < ROOFLINE_DTYPES; dtype++) {
        struct point ridge = ridge_of(roofline, dtype);
        if (ridge.y == 0)
            continue;
        struct point start = place(plot, ridge);
        draw_line(plot->file, start, (struct point){RIGHT, start.y}, colour_of(roofline, dtype), 2);
        fprintf(plot->file, "<text x='%d' y='%d' fill='%s'>%s: %.4g TFLOP/s</text>\n", LEFT + 10, y += LINE,
                colour_of(roofline, dtype), dtype_name((kiln_dtype)dtype), ridge.y);
        highest = fmax(highest, ridge.x);
    }
    if (bandwidth == 0)
        return;
    double lowest = fmax(pow(10, plot->intensity.low), pow(10, plot->rate.low) / bandwidth);
    draw_line(plot->file, place(plot, (struct point){lowest, lowest * bandwidth}),
              place(plot, (struct point){highest, highest * bandwidth}), "#333", 2);
    fprintf(plot->file, "<text x='%d' y='%d'>memory: %.3g TB/s</text>\n", LEFT + 10, TOP + 20, bandwidth);
}

/* A number goes to the first free place round its point, or is left out. */
static void draw_label(struct plot *plot, struct point point, size_t number) {
    static const struct point OFFSETS[] = {{12, 14}, {-12, -7}, {28, 14}, {12, 27}, {-28, -7}, {-12, -20}};
    for (size_t i = 0; i < sizeof OFFSETS / sizeof *OFFSETS && plot->label_count < MOST_LABELS; i++) {
        struct point at = {point.x + OFFSETS[i].x, point.y + OFFSETS[i].y};
        bool is_free = true;
        for (const struct point *other = plot->labels; other < plot->labels + plot->label_count; other++)
            is_free &= fabs(other->x - at.x) >= 16 || fabs(other->y - at.y) >= 11;
        if (!is_free)
            continue;
        plot->labels[plot->label_count++] = at;
        fprintf(plot->file, "<text x='%.1f' y='%.1f' font-size='10' text-anchor='middle'>%zu</text>\n", at.x,
                at.y, number);
        return;
    }
}

static void draw_result(struct plot *plot, size_t index) {
    const struct bench_result *result = &plot->report->results[index];
    FILE *file = plot->file;
    if (is_plotted(result)) {
        struct point point = place(plot, value_of(result));
        fprintf(file, "<circle cx='%.1f' cy='%.1f' r='4' fill='%s' fill-opacity='0.75'><title>", point.x,
                point.y, colour_of(&plot->report->roofline, result->arithmetic));
        put_text(file, result->cell, CELL_TEXT_SIZE);
        fputs("</title></circle>\n", file);
        draw_label(plot, point, index + 1);
    }
    fprintf(file, "<text x='20' y='%zu' font-family='monospace' font-size='12' xml:space='preserve'>%4zu ",
            LIST_TOP + index * LINE, index + 1);
    if (result->failure.status == KILN_OK)
        fprintf(file, "%10.1f µs %4.0f%%  ", result->measured.seconds * 1e6, result->place.part * 100);
    else
        fprintf(file, "%19s  ", "failed");
    put_text(file, result->cell, LISTED_CHARACTERS);
    fputs("</text>\n", file);
}

void bench_plot(const struct bench_report *report, FILE *file) {
    struct plot plot = {.report = report, .file = file};
    size_t height = LIST_TOP + report->count * LINE;
    choose_axes(&plot);
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%zu' viewBox='0 0 %d %zu' "
            "font-family='sans-serif' font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n"
            "<text x='%d' y='30' font-size='17'>Measured roofline of ",
            WIDTH, height, WIDTH, height, LEFT);
    put_text(file, report->device->name, sizeof report->device->name);
    fprintf(file, " (%s)</text>\n", report->device->arch);
    draw_axes(&plot);
    draw_roofs(&plot);
    for (size_t i = 0; i < report->count; i++)
        draw_result(&plot, i);
    fputs("</svg>\n", file);
}
