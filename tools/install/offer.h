// What a shell can offer for a flag's value, or for a command's arguments.
#pragma once

#include "tools/install/help.h"

typedef struct {
    GString *words; // with a space between; none needs quoting. One that ends in `=` is to be continued
    bool files, folders;
} Offer;

Offer offer_for_flag(const Flag *flag);
Offer offer_for_arguments(const CommandHelp *command);
void offer_clear(Offer *offer);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Offer, offer_clear)
