// A real, headless Chromium, driven over its DevTools pipe. Any error in a page, and any request that a page makes,
// fails the test.
#pragma once

#include "sim/base/json.h"

typedef struct Browser Browser;

// The program that SKEW_CHROMIUM names, or else one on the PATH. NULL if there is none.
Browser *browser_start(void);
void browser_stop(Browser *browser);

// Returns once the page in this file has loaded and painted.
void browser_open(Browser *browser, const char *path);
// Sends a DevTools command whose parameters are written with ' for ", and waits for the page to paint.
void browser_command(Browser *browser, const char *method, const char *format, ...) G_GNUC_PRINTF(3, 4);
// The value of a JavaScript expression, as a string.
char *browser_evaluate(Browser *browser, const char *expression);
