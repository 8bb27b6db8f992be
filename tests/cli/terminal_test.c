// The program at a terminal, in a pipeline and under signals, and the files that it writes.
#include "sim/base/text.h"
#include "tests/support/support.h"
#include "tools/cli/memory.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LATENT SOURCE_DIR "/traces/latent-race.jsonl"

enum { COLUMNS = 70 };

// Scripts run in a fresh folder, with `skew` on the path, and a racy trace in t.jsonl.
static void enter_fresh_folder(void) {
    g_autofree char *mark = test_file("mark", "", -1), *parent = g_path_get_dirname(mark),
                    *folder = g_build_filename(parent, "XXXXXX", NULL), *trace = NULL;
    g_assert_true(g_mkdtemp(folder) && g_chdir(folder) == 0 && g_file_get_contents(LATENT, &trace, NULL, NULL));
    g_assert_true(g_file_set_contents_full("t.jsonl", trace, -1, G_FILE_SET_CONTENTS_NONE, 0644, NULL));
}

static void assert_no_temporary(void) {
    g_autoptr(GDir) folder = g_dir_open(".", 0, NULL);
    for (const char *name = NULL; (name = g_dir_read_name(folder));)
        g_assert_false(*name == '.');
}

static void expect(const char *script, int status, const char *out, const char *err) {
    g_auto(Ran) ran = {0};
    g_assert_true(g_spawn_sync(NULL, (char *[]){"/bin/bash", "-o", "pipefail", "-c", (char *)script, NULL}, NULL, 0,
                               NULL, NULL, &ran.out, &ran.err, &ran.status, NULL));
    g_test_message("%s\n%.2000s%s", script, ran.out, ran.err);
    g_assert_cmpint(WIFSIGNALED(ran.status) ? 128 + WTERMSIG(ran.status) : WEXITSTATUS(ran.status), ==, status);
    assert_contains(ran.out, out);
    assert_contains(ran.err, err);
    g_assert_true(*err || !*ran.err);
    assert_no_temporary();
}

typedef struct {
    int master, status;
    pid_t process;
    GString *shown;
} Terminal;

static void terminal_clear(Terminal *terminal) {
    close(terminal->master);
    g_string_free(terminal->shown, true);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Terminal, terminal_clear)

// Runs the script in a session of its own, on a pseudo-terminal.
static Terminal start(const char *script) {
    Terminal terminal = {.master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC), .shown = g_string_new(NULL)};
    g_assert_true(terminal.master >= 0 && unlockpt(terminal.master) == 0);
    ioctl(terminal.master, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = COLUMNS});
    if ((terminal.process = fork()) == 0) {
        setsid();
        int side = open(ptsname(terminal.master), O_RDWR | O_CLOEXEC);
        for (int descriptor = 0; descriptor <= 2; descriptor++)
            dup2(side, descriptor);
        signal(SIGINT, SIG_DFL);
        signal(SIGHUP, SIG_DFL);
        execl("/bin/bash", "bash", "-c", script, NULL);
        _exit(127);
    }
    return terminal;
}

// With a `text` of NULL, to the end.
static void read_until(Terminal *terminal, const char *text) {
    char chunk[4096];
    for (ssize_t count = 0;
         !(text && strstr(terminal->shown->str, text)) && (count = read(terminal->master, chunk, sizeof chunk)) > 0;)
        g_string_append_len(terminal->shown, chunk, count);
    if (text)
        assert_contains(terminal->shown->str, text);
    else
        waitpid(terminal->process, &terminal->status, 0);
}

static char *shown_by(const char *script) {
    g_auto(Terminal) terminal = start(script);
    read_until(&terminal, NULL);
    g_string_replace(terminal.shown, "\r\n", "\n", 0);
    return g_strdup(terminal.shown->str);
}

static void colour(void) {
    enter_fresh_folder();
    g_auto(Ran) plain = test_skew("check t.jsonl");
    g_autofree char *painted = shown_by("NO_COLOR= skew check t.jsonl 2>/dev/null"),
                    *error = shown_by("skew chek >/dev/null");
    assert_contains(painted, "\033[1;31mrace:\033[0m read after write");
    assert_contains(painted, "\n  \033[1;36mfix:\033[0m ");
    assert_contains(error, "\033[1mskew:\033[0m there is no command");
    g_autoptr(GRegex) codes = g_regex_new("\033\\[[0-9;]*m", 0, 0, NULL);
    g_autofree char *bare = g_regex_replace(codes, painted, -1, 0, "", 0, NULL);
    g_assert_cmpstr(bare, ==, plain.out);
    const char *const colourless[] = {"NO_COLOR=1 skew check t.jsonl no.jsonl", "TERM=dumb skew check t.jsonl no.jsonl",
                                      "skew check t.jsonl | cat", "skew check t.jsonl --json"};
    for (size_t i = 0; i < G_N_ELEMENTS(colourless); i++) {
        g_autofree char *shown = shown_by(colourless[i]);
        assert_contains(shown, "faulty");
        g_assert_null(strchr(shown, '\033'));
    }
}

static void assert_line_is_wiped(const char *shown) {
    g_autofree char *blank = g_strdup_printf("\r%*s\r", COLUMNS - 1, "");
    const char *wipe = g_strrstr(shown, blank);
    g_assert_nonnull(wipe);
    g_assert_null(strstr(wipe + 1, " s  "));
}

// The input comes through a FIFO, so the work lasts until the test has seen the line.
static void progress_gives_way_to_results(void) {
    const char *const cases[][2] = {{"check slow", "faulty:"}, {"check t.jsonl slow", "of 2 traces"},
                                    {"run slow", "right:"},    {"explore --runs 2 slow", "witness"},
                                    {"fix slow", "changed:"},  {"import slow", "\"skew\":1"}};
    enter_fresh_folder();
    expect("mkfifo slow", 0, "", "");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *script = g_strconcat("exec skew ", cases[i][0], NULL);
        g_auto(Terminal) terminal = start(script);
        read_until(&terminal, "\rreading, ");
        expect("cat t.jsonl >slow", 0, "", "");
        read_until(&terminal, NULL);
        assert_line_is_wiped(terminal.shown->str);
        assert_contains(g_strrstr(terminal.shown->str, "        \r"), cases[i][1]);
    }
    expect("(sleep 0.4; cat t.jsonl) | skew check -", 1, "faulty", "");
}

static void note_stage(void *stages, const char *doing, G_GNUC_UNUSED const char *unit) {
    g_string_append_printf(stages, "|%s", doing);
}

static void note_count(void *stages, size_t done, size_t total) {
    g_assert_true(!total || done <= total);
    if (done && done == total)
        g_string_append_printf(stages, " %zu", done);
}

static void the_library_tells_its_stages(void) {
    g_autoptr(GString) stages = g_string_new(NULL);
    SkewInputOptions input = {.progress = {note_count, stages, note_stage}};
    g_autoptr(SkewSystem) system = test_system(NULL, NULL);
    g_autoptr(SkewTrace) trace = skew_trace_open(LATENT, &input, NULL);
    skew_explore_free(skew_explore(trace, system, &(SkewExploreOptions){.runs = 3}, NULL));
    assert_contains(stages->str, "|reading|checking");
    assert_contains(stages->str, "|checking 72|exploring 3|seeking witnesses 1");
    skew_fix_free(skew_fix(LATENT, system, &(SkewFixOptions){.input = input, .prune = true}, NULL));
    assert_contains(stages->str, "|trying repairs|pruning");
}

static void progress_ends_with_the_last_finding_searched(void) {
    g_autoptr(GString) stages = g_string_new(NULL), quoted = g_string_new("{'skew':1,'ranks':1}");
    for (int i = 0; i < 203; i++)
        g_string_append_printf(
            quoted, "|{'op':'alloc','buf':'%d','bytes':8}|{'op':'memset','dst':'%d'}|{'op':'host','reads':['%d']}", i,
            i, i);
    g_autofree char *text = test_text(quoted->str), *path = test_file("many.jsonl", text, -1);
    g_autoptr(SkewSystem) system = test_system(NULL, NULL);
    g_autoptr(SkewTrace) trace =
        skew_trace_open(path, &(SkewInputOptions){.progress = {note_count, stages, note_stage}}, NULL);
    skew_explore_free(skew_explore(trace, system, NULL, NULL));
    assert_contains(stages->str, "|seeking witnesses 80"); // the budget allows so many searches of these ops and races
}

static void runs_may_be_none(void) {
    enter_fresh_folder();
    expect("skew explore t.jsonl --runs -1", 2, "", "0 or more");
    expect("skew sweep t.jsonl --runs x", 2, "", "0 or more");
    expect("skew sweep t.jsonl --jobs 0", 2, "", "1 or more");
}

static void simgrid_is_loaded_where_transfers_meet(void) {
    enter_fresh_folder();
    g_autofree char *path = test_quoted_file(
        "meet.jsonl",
        "{'skew':1,'ranks':2}|{'op':'all_reduce','bytes':1e8}|{'op':'alloc','buf':'x','bytes':1e8}|"
        "{'op':'alloc','buf':'y','bytes':1e8}|{'op':'memcpy','stream':'s','src':'x','dst':{'buf':'y','gpu':'+1'}}");
    g_setenv("MEET", path, true);
    expect("cp $(which skew) alone && ./alone run $MEET", 2, "", "no lib/skew/adapter.so");
    expect("cp -R $(dirname $(which skew))/lib . && ./alone explore $MEET --runs 3", 0, "0 of 3 random runs", "");
    expect("mkdir broken; for name in $(grep -aoE 'libsimgrid[.]so[.0-9]*' lib/skew/adapter.so); do echo no "
           ">broken/$name; done;"
           "LD_LIBRARY_PATH=broken skew run gen:ddp --gpus 1",
           0, "clean", "");
    expect("LD_LIBRARY_PATH=broken skew run $MEET", 2, "", "cannot load SimGrid: broken/libsimgrid.so");
    expect("LD_LIBRARY_PATH=broken skew sweep $MEET --out points", 2, "", "cannot load SimGrid");
}

static void signals_leave_nothing(void) {
    const struct {
        const char *arguments, *when;
        int signal;
    } cases[] = {
        {"check endless.jsonl --sarif old", "checking [", SIGINT},
        {"explore t.jsonl --runs 100000000 --witness old", "exploring [", SIGHUP},
        {"run long.jsonl --fidelity step --html old --timeline new", "simulating [", SIGTERM},
        {"sweep long.jsonl --fidelity step --gpus 1024,2048 --html old", "0 of 2 points", SIGTERM},
    };
    enter_fresh_folder();
    expect("echo precious >old; trace() { echo '{\"skew\":1,\"ranks\":1024}'; "
           "echo '{\"op\":\"alloc\",\"buf\":\"x\",\"bytes\":8}'; echo '{\"op\":\"repeat\",\"count\":'$1'}'; "
           "echo '{\"op\":\"view\",\"buf\":\"x\",\"of\":\"x\"}'; " // so that the check steps every iteration
           "echo '{\"op\":\"all_reduce\",\"bytes\":1073741824}'; echo '{\"op\":\"end\"}'; }; trace 4000000 "
           ">endless.jsonl; trace 200 >long.jsonl",
           0, "", "");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *script = g_strconcat("exec skew ", cases[i].arguments, NULL);
        g_auto(Terminal) terminal = start(script);
        read_until(&terminal, cases[i].when);
        g_assert_true(cases[i].signal == SIGINT ? write(terminal.master, "\003", 1) == 1
                                                : kill(terminal.process, cases[i].signal) == 0);
        read_until(&terminal, NULL);
        g_assert_true(WIFSIGNALED(terminal.status) && WTERMSIG(terminal.status) == cases[i].signal);
        for (int status = 0; wait(&status) > 0;) // its children, which have come to this process
            g_assert_true(WIFSIGNALED(status) || cases[i].signal == SIGHUP);
        assert_line_is_wiped(terminal.shown->str);
        expect("test ! -e new && cat old", 0, "precious", "");
    }
    expect("mkdir logs; TMPDIR=logs skew record -o new -- sh -c 'touch $(echo logs/*)/log && kill -USR1 $PPID' & wait "
           "$! 2>/dev/null; echo $?; rmdir logs",
           0, "138", "");
    expect("mkfifo slow; trap '' HUP; skew check slow & exec 3>slow; kill -HUP $!; cat t.jsonl >&3; exec 3>&-; wait $!",
           1, "faulty", "");
}

// Descriptor 3 is a pipe whose reader has gone.
#define CLOSED_PIPE "mkfifo gone; exec 4<>gone 3>gone 4<&-; rm gone; "

static void closed_pipes_are_quiet(void) {
    enter_fresh_folder();
    expect("(head -4 t.jsonl; yes '# more') | skew import - | head -1; exit ${PIPESTATUS[1]}", 128 + SIGPIPE, "", "");
    expect(CLOSED_PIPE "skew --help >&3", 128 + SIGPIPE, "", "");
    expect(CLOSED_PIPE "trap '' PIPE; skew import t.jsonl -o /dev/stdout >&3", 128 + SIGPIPE, "", "");
    expect(CLOSED_PIPE "skew check t.jsonl t.jsonl --sarif out >&3; echo $?; cat out", 0, "141\n{", "");
    expect(CLOSED_PIPE "skew check t.jsonl missing 2>&3", 2, "faulty", "");
}

static void full_disks_are_errors(void) {
    const char *const scripts[] = {"skew --version",
                                   "skew run --help",
                                   "skew check t.jsonl",
                                   "skew import t.jsonl",
                                   "skew gen fsdp",
                                   "skew system list",
                                   "skew fix t.jsonl -o -",
                                   "skew sweep t.jsonl --csv --runs 0",
                                   "skew collective all_reduce --bytes 1M"};
    enter_fresh_folder();
    for (size_t i = 0; i < G_N_ELEMENTS(scripts); i++) {
        g_autofree char *script = g_strconcat(scripts[i], " >/dev/full", NULL);
        expect(script, 2, "", "cannot write the results: No space left on device");
    }
    expect("skew check t.jsonl --sarif /dev/full", 2, "", "/dev/full: cannot write it: No space left");
    if (MEMORY_IS_GUARDED)
        expect("ulimit -d 100000; skew check gen:fsdp --gpus 262144 --sarif lost; echo $?; test ! -e lost", 0, "2",
               "out of memory");
    expect("skew check t.jsonl --sarif out >&-", 2, "", "cannot write the results");
    // In a coverage build, the limit would also cut the counters' files short.
    expect("echo precious >old; ulimit -f 4; GCOV_PREFIX=/dev/null skew run t.jsonl --html old; echo $? $(cat old)", 0,
           "2 precious", "File too large");
}

static void inputs_are_kept(void) {
    const char *const cases[][2] = {
        {"skew import t.jsonl -o soft", "this is the input"},
        {"skew fix soft -o hard", "this is the input"},
        {"skew import - -o t.jsonl <t.jsonl", "this is the input"},
        {"skew import t.jsonl >>hard", "standard output goes to the input"},
        {"skew run t.jsonl --system ours.json --timeline ./ours.json", "this is the input"},
        {"skew explore t.jsonl --delays late.json --witness late.json", "this is the input"},
        {"skew run gen:fsdp --set work.model=model --html model/config.json", "this is the input"},
        {"skew sweep gen:fsdp --vary work.model=gpt2,model --html model/config.json", "this is the input"},
        {"skew record --annotations ours.json -o ours.json -- true", "ours.json"},
        {"skew import profile -o profile/rank1.json", "among the files of the input profile"},
        {"skew import profile -o rank", "among the files"},
        {"skew import m.txt -o m-buffer-assignment.txt", "among the files"},
        {"skew import job -o job.1.et", "among the files"},
        {"skew import job -o groups.json", "among the files"},
        {"skew run t.jsonl --html new --timeline ./dangling", "the same file"},
        {"skew explore t.jsonl --witness new --html new", "the same file"},
        {"skew check t.jsonl --sarif - --write-suppressions /dev/stdout", "two outputs"},
        {"skew import t.jsonl -o profile", "this is a folder"},
        {"skew import t.jsonl -o no/such", "No such file"},
        {"skew import t.jsonl -o loop", "symbolic links"},
        {"skew import t.jsonl -o ''", "empty"},
    };
    enter_fresh_folder();
    expect("ln -s t.jsonl soft; ln t.jsonl hard; ln -s new dangling; ln -s loop loop; mkdir profile model; "
           "echo 1 | tee model/config.json profile/rank1.json m-buffer-assignment.txt job.0.et job.1.et groups.json; "
           "ln -s profile/rank1.json rank; echo 'HloModule m' >m.txt; skew system show a100-sxm --json >ours.json; "
           "echo '{\"skew_witness\":1,\"delays\":[]}' >late.json; find . -type f | xargs cksum >../sums",
           0, "", "");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        expect(cases[i][0], 2, "", cases[i][1]);
    expect("find . -type f | xargs cksum | diff - ../sums", 0, "", "");
}

static void outputs_go_where_users_expect(void) {
    enter_fresh_folder();
    expect("skew run t.jsonl --html /dev/null --timeline /dev/null >/dev/null && test -c /dev/null", 0, "", "");
    expect("skew fix t.jsonl -o /dev/stdout | skew check -", 0, "clean", "changed:");
    expect("echo first >log; skew import t.jsonl -o /dev/stdout >>log; skew import t.jsonl -o /dev/fd/5 5>>log; (echo "
           "first; cat t.jsonl t.jsonl) | cmp - log",
           0, "", "");
    expect("skew explore t.jsonl --runs 0 --witness - | skew run t.jsonl --delays -; exit ${PIPESTATUS[1]}", 1,
           "wrong:", "witness 1");
    expect("mkfifo pipe; skew import t.jsonl -o pipe & cmp pipe t.jsonl && wait $! && test -p pipe", 0, "", "");
    expect("mkdir far; ln -s far/hop link; ln -s real far/hop; skew import t.jsonl -o link && test -L link -a -L "
           "far/hop && cmp far/real t.jsonl",
           0, "", "");
    expect("chmod 600 far/real; skew gen fsdp -o link && stat -c %a far/real && ! cmp -s far/real t.jsonl", 0, "600",
           "");
    expect("skew import t.jsonl -o $(printf %0255d 0)", 0, "", "");
    expect("skew gen fsdp -o fsdp && skew gen fsdp -o fsdp", 0, "", "");
}

static void sizes(void) {
    g_assert_cmpfloat(text_read_size("1.5 GiB"), ==, 0x1.8p30);
    g_assert_true(isnan(text_read_size("M")) && isnan(text_read_size("64X")) && isnan(text_read_size("")));
    enter_fresh_folder();
    expect("cmp <(skew system show --json --set nccl.buffer_bytes=64M --set gpu.hbm_gib=512MiB) <(skew system show "
           "--json --set nccl.buffer_bytes=67108864 --set gpu.hbm_gib=0.5)",
           0, "", "");
    expect("cmp <(skew gen fsdp --set work.seq=2K) <(skew gen fsdp --set work.seq=2048)", 0, "", "");
    expect("skew run t.jsonl --set nccl.buffer_bytes=64Q", 2, "", "a size such as 64M");
    expect("skew run t.jsonl --set net.latency_us=1K", 2, "", "cannot be `1K`");
    expect("skew sweep t.jsonl --runs 0 --vary nccl.buffer_bytes=512K..2M --csv | wc -l", 0, "4", "");
    expect("skew sweep t.jsonl --vary net.gb_per_s=512MB..2GB", 2, "", "the same unit");
}

static void help_and_suggestions(void) {
    enter_fresh_folder();
    expect("for c in $(skew --help | sed -n 's/^  \\([a-z]*\\) .*/\\1/p'); do skew help $c | grep -A9 ^Examples: | "
           "grep -c \"skew $c\" || exit 1; done | wc -l | grep -v '^.$'",
           0, "", "");
    const char *const cases[][2] = {
        {"skew swep", "sweep"},
        {"skew help fxi", "fix"},
        {"skew --verison", "--version"},
        {"skew version", "--version"},
        {"skew check t.jsonl --write-suppress=k", "--write-suppressions"},
        {"skew run t.jsonl -gpus 2", "--gpus"},
        {"skew run --hlep", "--help"},
        {"skew run t.jsonl --system h100-smx", "h100-sxm"},
        {"skew run t.jsonl --set nvlnk.gb_per_s=1", "nvlink.gb_per_s"},
        {"skew check t.jsonl --set nvlnk.gb_per_s=1", "nvlink.gb_per_s"},
        {"skew import t.jsonl --set wrok.tp=2", "work.tp"},
        {"skew sweep t.jsonl --vary kernel.scael=1,2", "kernel.scale"},
        {"skew gen fsdp --set work.layer=2", "work.layers"},
        {"skew system shwo", "show"},
        {"skew collective all_redcue", "all_reduce"},
        {"skew run gen:fdsp", "fsdp"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *cure = g_strdup_printf("did you mean `%s`?", cases[i][1]);
        expect(cases[i][0], 2, "", cure);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_autofree char *folder = g_path_get_dirname(SKEW_PROGRAM),
                    *path = g_strconcat(folder, ":", g_getenv("PATH"), NULL);
    g_setenv("PATH", path, true);
    g_setenv("TERM", "xterm", true);
    g_unsetenv("NO_COLOR");
    signal(SIGPIPE, SIG_DFL); // GLib's tests ignore it, and the scripts would inherit that
    g_test_add_func("/terminal/colour", colour);
    g_test_add_func("/terminal/progress", progress_gives_way_to_results);
    g_test_add_func("/terminal/stages", the_library_tells_its_stages);
    g_test_add_func("/terminal/many-findings", progress_ends_with_the_last_finding_searched);
    g_test_add_func("/terminal/simgrid", simgrid_is_loaded_where_transfers_meet);
    g_test_add_func("/terminal/runs", runs_may_be_none);
    g_test_add_func("/terminal/signals", signals_leave_nothing);
    g_test_add_func("/terminal/pipes", closed_pipes_are_quiet);
    g_test_add_func("/terminal/full", full_disks_are_errors);
    g_test_add_func("/terminal/inputs", inputs_are_kept);
    g_test_add_func("/terminal/outputs", outputs_go_where_users_expect);
    g_test_add_func("/terminal/sizes", sizes);
    g_test_add_func("/terminal/help", help_and_suggestions);
    return g_test_run();
}
