#include "sim/report/table.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct Table {
    GPtrArray *rows; // each a GPtrArray of char *
    GArray *widths;  // long
};

Table *table_new(void) {
    Table *table = g_new(Table, 1);
    *table = (Table){g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref),
                     g_array_new(false, true, sizeof(long))};
    return table;
}

void table_free(Table *table) {
    g_ptr_array_unref(table->rows);
    g_array_unref(table->widths);
    g_free(table);
}

void table_row(Table *table) {
    g_ptr_array_add(table->rows, g_ptr_array_new_with_free_func(g_free));
}

void table_cell(Table *table, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *cell = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    GPtrArray *row = table->rows->pdata[table->rows->len - 1];
    g_ptr_array_add(row, cell);
    g_array_set_size(table->widths, MAX(table->widths->len, row->len));
    long *width = &g_array_index(table->widths, long, row->len - 1);
    *width = MAX(*width, g_utf8_strlen(cell, -1));
}

void table_cells(Table *table, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_auto(GStrv) cells = g_strsplit(text, "\t", -1);
    table_row(table);
    for (char **cell = cells; *cell; cell++)
        table_cell(table, "%s", *cell);
}

void table_print(const Table *table, const char *indent, FILE *out) {
    for (uint32_t r = 0; r < table->rows->len; r++) {
        const GPtrArray *row = table->rows->pdata[r];
        fputs(indent, out);
        for (uint32_t column = 0; column < row->len; column++) {
            const char *cell = row->pdata[column];
            int pad = (int)(g_array_index(table->widths, long, column) - g_utf8_strlen(cell, -1));
            fprintf(out, "%*s%s%*s", column ? pad + 2 : 0, "", cell, column ? 0 : pad, "");
        }
        fputc('\n', out);
    }
}

static void print_csv_cell(const char *cell, FILE *out) {
    char *after_number = NULL;
    g_ascii_strtod(cell, &after_number);
    bool quoted = strpbrk(cell, "\",\r\n"), formula = *cell && strchr("=+-@\t\r", *cell) && *after_number;
    fprintf(out, "%s%s", quoted ? "\"" : "", formula ? "'" : "");
    for (; *cell; cell++)
        fprintf(out, *cell == '"' ? "\"%c" : "%c", *cell);
    fputs(quoted ? "\"" : "", out);
}

void table_print_csv(const Table *table, FILE *out) {
    for (uint32_t r = 0; r < table->rows->len; r++) {
        const GPtrArray *row = table->rows->pdata[r];
        for (uint32_t column = 0; column < row->len; column++) {
            print_csv_cell(row->pdata[column], out);
            fputc(column + 1 < row->len ? ',' : '\n', out);
        }
    }
}
