#include "analyser.h"

#define X(name) name,
__attribute__((visibility("default"))) const Analyser skew_analyser = {ANALYSER_FUNCTIONS(X)};
