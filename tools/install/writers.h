// Each appends what goes in place of its template's @GENERATED@.
#pragma once

#include "tools/install/help.h"

void write_man(const Help *help, GString *out);
void write_bash(const Help *help, GString *out);
void write_zsh(const Help *help, GString *out);
void write_fish(const Help *help, GString *out);
