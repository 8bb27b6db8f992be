#include "tests/support/browser.h"

#include "tests/support/support.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct Browser {
    GPid process;
    FILE *to, *from; // messages are JSON, each ending with a NUL
    char *session, *page;
    int last_id;
    bool loaded;
};

static const cJSON *member(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static void take_event(Browser *browser, const cJSON *event, const char *text) {
    const char *method = cJSON_GetStringValue(member(event, "method")),
               *url = cJSON_GetStringValue(member(member(member(event, "params"), "request"), "url")),
               *level = cJSON_GetStringValue(member(member(member(event, "params"), "entry"), "level"));
    browser->loaded |= g_strcmp0(method, "Page.loadEventFired") == 0;
    if (g_strcmp0(method, "Runtime.exceptionThrown") == 0 || g_strcmp0(level, "error") == 0 ||
        (url && !g_str_has_prefix(url, "data:") && g_strcmp0(url, browser->page) != 0))
        g_error("the page failed, or fetched something: %s", text);
}

static cJSON *receive(Browser *browser) {
    char *text = NULL;
    size_t size = 0;
    if (getdelim(&text, &size, '\0', browser->from) < 0)
        g_error("Chromium has ended");
    cJSON *message = cJSON_Parse(text);
    take_event(browser, message, text);
    free(text);
    return message;
}

// Takes `parameters`, which may be NULL, and returns the result.
static cJSON *call(Browser *browser, const char *method, cJSON *parameters) {
    g_autoptr(cJSON) request = cJSON_CreateObject();
    cJSON_AddNumberToObject(request, "id", ++browser->last_id);
    cJSON_AddStringToObject(request, "method", method);
    cJSON_AddItemToObject(request, "params", parameters);
    if (browser->session)
        cJSON_AddStringToObject(request, "sessionId", browser->session);
    json_write(request, false, browser->to);
    fputc('\0', browser->to);
    fflush(browser->to);
    for (;;) {
        g_autoptr(cJSON) reply = receive(browser);
        if (cJSON_GetNumberValue(member(reply, "id")) != browser->last_id)
            continue;
        if (member(reply, "error") || member(member(reply, "result"), "exceptionDetails"))
            g_error("%s failed: %s", cJSON_Print(request), cJSON_Print(reply));
        return cJSON_DetachItemFromObject(reply, "result");
    }
}

static cJSON *with_text(const char *key, const char *text) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, key, text);
    return object;
}

char *browser_evaluate(Browser *browser, const char *expression) {
    g_autofree char *wrapped = g_strdup_printf("(async () => String(await (%s)))()", expression);
    cJSON *parameters = with_text("expression", wrapped);
    cJSON_AddTrueToObject(parameters, "awaitPromise");
    g_autoptr(cJSON) result = call(browser, "Runtime.evaluate", parameters);
    return g_strdup(cJSON_GetStringValue(member(member(result, "result"), "value")));
}

static void await_paint(Browser *browser) {
    g_free(browser_evaluate(
        browser, "(async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame); })()"));
}

void browser_command(Browser *browser, const char *method, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *quoted = g_strdup_vprintf(format, arguments), *text = test_text(quoted);
    va_end(arguments);
    cJSON_Delete(call(browser, method, cJSON_Parse(text)));
    await_paint(browser);
}

void browser_open(Browser *browser, const char *path) {
    g_free(browser->page);
    browser->page = g_filename_to_uri(path, NULL, NULL);
    browser->loaded = false;
    cJSON_Delete(call(browser, "Page.navigate", with_text("url", browser->page)));
    while (!browser->loaded)
        cJSON_Delete(receive(browser));
    await_paint(browser);
}

static char *find_chromium(void) {
    const char *const names[] = {g_getenv("SKEW_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"};
    char *path = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(names) && !path; i++)
        path = names[i] ? g_find_program_in_path(names[i]) : NULL;
    return path;
}

static void attach_to_new_tab(Browser *browser) {
    g_autoptr(cJSON) tab = call(browser, "Target.createTarget", with_text("url", "about:blank"));
    cJSON *parameters = cJSON_Duplicate(tab, true);
    cJSON_AddTrueToObject(parameters, "flatten");
    g_autoptr(cJSON) attached = call(browser, "Target.attachToTarget", parameters);
    browser->session = g_strdup(cJSON_GetStringValue(member(attached, "sessionId")));
    for (const char *const *method =
             (const char *const[]){"Page.enable", "Runtime.enable", "Log.enable", "Network.enable", NULL};
         *method; method++)
        cJSON_Delete(call(browser, *method, NULL));
}

Browser *browser_start(void) {
    g_autofree char *program = find_chromium();
    if (!program)
        return NULL;
    g_autofree char *profile = test_file("chromium", "", 0),
                    *profile_flag = g_strconcat("--user-data-dir=", profile, NULL);
    g_unlink(profile);
    // As root, Chromium starts only without its sandbox.
    const char *const command[] = {program,
                                   "--headless",
                                   "--disable-gpu",
                                   "--disable-quic",
                                   "--no-first-run",
                                   "--disable-background-networking",
                                   "--disable-component-update",
                                   "--disable-sync",
                                   "--remote-debugging-pipe",
                                   "--window-size=1280,1000",
                                   profile_flag,
                                   geteuid() == 0 ? "--no-sandbox" : NULL,
                                   NULL};
    int to[2], from[2];
    g_assert_true(pipe2(to, O_CLOEXEC) == 0 && pipe2(from, O_CLOEXEC) == 0);
    Browser *browser = g_new0(Browser, 1);
    g_assert_true(g_spawn_async_with_pipes_and_fds(
        NULL, command, NULL, G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDOUT_TO_DEV_NULL | G_SPAWN_STDERR_TO_DEV_NULL, NULL,
        NULL, -1, -1, -1, (const int[]){to[0], from[1]}, (const int[]){3, 4}, 2, &browser->process, NULL, NULL, NULL,
        NULL));
    close(to[0]);
    close(from[1]);
    browser->to = fdopen(to[1], "w");
    browser->from = fdopen(from[0], "r");
    attach_to_new_tab(browser);
    return browser;
}

// Chromium ends when its pipe closes.
void browser_stop(Browser *browser) {
    if (!browser)
        return;
    fclose(browser->to);
    waitpid(browser->process, NULL, 0);
    fclose(browser->from);
    g_free(browser->session);
    g_free(browser->page);
    g_free(browser);
}
