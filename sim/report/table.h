// Rows of text, printed in aligned columns or as CSV. The first row is the header.
#pragma once

#include <glib.h>
#include <stdio.h>

typedef struct Table Table;

Table *table_new(void);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

void table_row(Table *table);
void table_cell(Table *table, const char *format, ...) G_GNUC_PRINTF(2, 3);
// Begins a row with the cells that tabs part in the text.
void table_cells(Table *table, const char *format, ...) G_GNUC_PRINTF(2, 3);

// The first column is set to the left, and the others to the right.
void table_print(const Table *table, const char *indent, FILE *out);
// A cell that a spreadsheet would take for a formula gets a ' in front.
void table_print_csv(const Table *table, FILE *out);
