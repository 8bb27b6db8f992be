// Finds the files that come with the program: beside it in a build, or under the prefix of an installation.
#pragma once

// The full path of one, such as "lib/skew/adapter.so", or NULL if it is not there.
char *home_find(const char *file);
