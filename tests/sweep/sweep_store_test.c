// Sweeps with --out: resuming, and sharing a folder among processes.
#include "tests/support/support.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define LATENT "traces/latent-race.jsonl"
#define GRID LATENT " --gpus 2..16 --vary kernel.scale=1..3:1 --runs 2 --csv"

enum { GRID_POINTS = 12 };

// A path in the tests' folder, where nothing is yet.
static char *fresh_path(const char *name) {
    char *path = test_file(name, "", 0);
    g_unlink(path);
    return path;
}

// The paths (char *) of a folder's files with this ending.
static GPtrArray *files_of(const char *folder, const char *ending) {
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    for (const char *name = NULL; dir && (name = g_dir_read_name(dir));)
        if (g_str_has_suffix(name, ending))
            g_ptr_array_add(paths, g_build_filename(folder, name, NULL));
    return paths;
}

static uint32_t count_files(const char *folder, const char *ending) {
    g_autoptr(GPtrArray) paths = files_of(folder, ending);
    return paths->len;
}

// Runs a shell script, in which "$0" is the program.
static Ran G_GNUC_PRINTF(1, 2) shell(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *script = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    Ran ran = {0};
    g_assert_true(g_spawn_sync(NULL, (char *[]){"/bin/sh", "-c", script, SKEW_PROGRAM, NULL}, NULL, 0, NULL, NULL,
                               &ran.out, &ran.err, &ran.status, NULL));
    g_assert_true(WIFEXITED(ran.status));
    ran.status = WEXITSTATUS(ran.status);
    return ran;
}

static void assert_whole_table(const char *out) {
    g_auto(Ran) plain = test_skew("sweep " GRID);
    g_assert_cmpstr(out, ==, plain.out);
}

// Runs one point twice. The first must not take it from the folder, and the second must.
static void assert_new_point(const char *arguments, const char *folder) {
    g_test_message("%s", arguments);
    g_auto(Ran) first = test_skew("sweep %s --out %s --json", arguments, folder),
                second = test_skew("sweep %s --out %s --json", arguments, folder);
    g_assert_cmpint(first.status, ==, 0);
    g_assert_null(strstr(first.err, "took "));
    assert_contains(second.err, "took 1 of 1 points");
    g_assert_cmpstr(first.out, ==, second.out);
}

static void any_change_makes_a_new_point(void) {
    g_autofree char *folder = fresh_path("changes");
    const char *const changes[] = {"",
                                   "--gpus 4",
                                   "--nodes 2",
                                   "--seed 1",
                                   "--jitter 0.01",
                                   "--runs 1",
                                   "--fidelity step",
                                   "--launch one-thread",
                                   "--system a100-sxm",
                                   "--set host.scale=2",
                                   "--vary host.scale=3"};
    for (size_t i = 0; i < G_N_ELEMENTS(changes); i++) {
        g_autofree char *arguments = g_strconcat(LATENT " --runs 0 ", changes[i], NULL);
        assert_new_point(arguments, folder);
    }
    const char *const files[][3] = {
        {"", "{'skew':1,'ranks':1}|{'op':'kernel','us':1}", "{'skew':1,'ranks':1}|{'op':'kernel','us':2}"},
        {LATENT " --runs 0 --system=", "{'skew_system':1,'base':'h100-sxm','host':{'scale':4}}",
         "{'skew_system':1,'base':'h100-sxm','host':{'scale':5}}"},
        {"gen:ddp --set work.seq=128 --set work.model=",
         "{'model_type':'llama','num_hidden_layers':1,'hidden_size':256,'num_attention_heads':2,'intermediate_size':"
         "512,'vocab_size':512}",
         "{'model_type':'llama','num_hidden_layers':2,'hidden_size':256,'num_attention_heads':2,'intermediate_size':"
         "512,'vocab_size':512}"},
        {LATENT " --runs 0 --delays=", "{'skew_witness':1,'delays':[{'line':6,'at':'end','us':1}]}",
         "{'skew_witness':1,'delays':[{'line':6,'at':'end','us':2}]}"},
    };
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(files); i++) {
        g_autofree char *text = test_text(files[i / 2][1 + i % 2]), *path = test_file("changing", text, -1),
                        *arguments = g_strconcat(files[i / 2][0], path, NULL);
        assert_new_point(arguments, folder);
    }
}

static void a_changed_folder_or_build_makes_a_new_point(void) {
    g_autofree char *folder = fresh_path("builds"), *dump = fresh_path("dump"), *other = fresh_path("other-skew");
    g_auto(Ran) copied = shell("cp -r tests/data/xla/jax-0.10.2/ag_matmul %s", dump);
    assert_new_point(dump, folder);
    g_auto(Ran) edited = shell("sed -i 's/dump.py/other.py/g' %s/*", dump);
    g_assert_cmpint(edited.status, ==, 0);
    assert_new_point(dump, folder);
    g_auto(Ran) same = shell("cp \"$0\" %s && cp -R \"${0%%/*}/lib\" $(dirname %s) && %s sweep %s --out %s", other,
                             other, other, dump, folder),
                rebuilt = shell("echo >>%s && %s sweep %s --out %s", other, other, dump, folder);
    assert_contains(same.err, "took 1 of 1");
    g_assert_cmpint(rebuilt.status, ==, 0);
    g_assert_null(strstr(rebuilt.err, "took "));
}

static void a_damaged_point_is_made_again(void) {
    g_autofree char *folder = fresh_path("damaged");
    g_auto(Ran) first = test_skew("sweep " GRID " --out %s", folder);
    g_autoptr(GPtrArray) paths = files_of(folder, ".json");
    g_assert_cmpuint(paths->len, ==, GRID_POINTS);
    g_autofree char *text = test_contents(paths->pdata[0]), *other = test_contents(paths->pdata[3]);
    strstr(text, "\"time_us\":")[10] ^= 1;
    g_file_set_contents(paths->pdata[0], text, -1, NULL);
    g_file_set_contents(paths->pdata[1], text, 100, NULL);
    g_file_set_contents(paths->pdata[2], other, -1, NULL);
    g_auto(Ran) second = test_skew("sweep " GRID " --out %s", folder);
    assert_contains(second.err, "took 9 of 12");
    assert_whole_table(second.out);
    g_file_set_contents(paths->pdata[0], "{\"skew_sweep_point\":2}", -1, NULL);
    g_unlink(paths->pdata[1]);
    g_mkdir(paths->pdata[1], 0700);
    g_auto(Ran) third = test_skew("sweep " GRID " --out %s", folder);
    g_assert_cmpint(third.status, ==, 2);
    assert_contains(third.err, "has format 2, and this skew reads 1");
    assert_contains(third.err, "ran, but is not kept");
}

// Takes away a stored point, and claims it as another task would. The claim lasts until the result is closed.
static int hold_a_point(const char *folder) {
    g_autoptr(GPtrArray) paths = files_of(folder, ".json");
    g_unlink(paths->pdata[0]);
    g_autoptr(GString) path = g_string_new(paths->pdata[0]);
    g_string_append(g_string_truncate(path, path->len - strlen("json")), "claim");
    int claim = open(path->str, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    g_assert_cmpint(fcntl(claim, F_SETLK, &(struct flock){.l_type = F_WRLCK}), ==, 0);
    for (uint32_t i = 1; i < paths->len; i++)
        g_unlink(paths->pdata[i]);
    return claim;
}

// Starts the sweep, which stops at the held point, and returns once it has stored all others.
static GPid start_until_held(const char *folder, const char *table, const char *errors) {
    g_autofree char *script = g_strdup_printf("exec \"$0\" sweep " GRID " --out %s >%s 2>%s", folder, table, errors);
    GPid sweep = 0;
    g_assert_true(g_spawn_async(NULL, (char *[]){"/bin/sh", "-c", script, SKEW_PROGRAM, NULL}, NULL,
                                G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &sweep, NULL));
    while (count_files(folder, ".json") < GRID_POINTS - 1) {
        g_assert_cmpint(waitpid(sweep, NULL, WNOHANG), ==, 0);
        g_usleep(5000);
    }
    return sweep;
}

static void it_resumes_after_a_kill_and_outlives_a_task(void) {
    g_autofree char *folder = fresh_path("killed"), *table = fresh_path("table.csv");
    g_auto(Ran) first = test_skew("sweep " GRID " --out %s", folder);
    int claim = hold_a_point(folder), status = 0;
    GPid sweep = start_until_held(folder, table, "/dev/null");
    kill(sweep, SIGKILL);
    waitpid(sweep, &status, 0);
    g_assert_true(WIFSIGNALED(status));
    close(claim);
    g_auto(Ran) resumed = test_skew("sweep " GRID " --out %s", folder);
    assert_contains(resumed.err, "took 11 of 12");
    assert_whole_table(resumed.out);

    claim = hold_a_point(folder);
    sweep = start_until_held(folder, table, "/dev/null");
    close(claim); // as when its task dies
    waitpid(sweep, &status, 0);
    g_assert_cmpint(status, ==, 0);
    g_autofree char *out = test_contents(table);
    assert_whole_table(out);
}

static void a_terminal_gets_a_progress_bar(void) {
    g_autofree char *folder = fresh_path("watched"), *table = fresh_path("table.csv");
    g_auto(Ran) first = test_skew("sweep " GRID " --out %s", folder);
    g_assert_null(strchr(first.err, '\r'));
    int terminal = posix_openpt(O_RDWR | O_NOCTTY), claim = hold_a_point(folder);
    g_assert_true(terminal >= 0 && unlockpt(terminal) == 0);
    GPid sweep = start_until_held(folder, table, ptsname(terminal));
    g_usleep(G_USEC_PER_SEC / 2); // the bar waits for long work
    close(claim);
    g_autoptr(GString) shown = g_string_new(NULL);
    for (char letter = 0; read(terminal, &letter, 1) == 1;)
        g_string_append_c(shown, letter);
    waitpid(sweep, NULL, 0);
    close(terminal);
    assert_contains(shown->str, "\r[");
    assert_contains(shown->str, " of 12 points");
    assert_contains(shown->str, "                                        \r");
}

static void one_task_prints(void) {
    const char *const launchers[][2] = {
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}, {"SLURM_PROCID", "SLURM_NTASKS"}, {"PMI_RANK", "PMI_SIZE"}};
    for (size_t i = 0; i < G_N_ELEMENTS(launchers); i++) {
        g_autofree char *folder = fresh_path(launchers[i][1]);
        // Of 12 tasks, one takes its own point and helps four others. The rest never start.
        g_auto(Ran)
            helper = shell("%s=7 %s=12 \"$0\" sweep " GRID " --out %s", launchers[i][0], launchers[i][1], folder),
            first = shell("%s=0 %s=12 \"$0\" sweep " GRID " --out %s", launchers[i][0], launchers[i][1], folder);
        g_assert_true(helper.status == 0 && !*helper.out && !*helper.err);
        assert_contains(first.err, "took 5 of 12");
        assert_whole_table(first.out);
    }
    g_auto(Ran) batch = shell("SLURM_PROCID=0 SLURM_NTASKS=4 \"$0\" sweep " GRID),
                homeless = shell("PMI_RANK=0 PMI_SIZE=2 \"$0\" sweep " GRID),
                piped = shell("PMI_RANK=0 PMI_SIZE=2 \"$0\" sweep - --out unused <" LATENT),
                stray = shell("PMI_RANK=2 PMI_SIZE=2 \"$0\" sweep " GRID);
    assert_whole_table(batch.out);
    assert_contains(homeless.err, "give --out DIR");
    assert_contains(piped.err, "cannot share standard input");
    assert_contains(stray.err, "no task 2 among 2");
}

static void two_sweeps_share_a_folder(void) {
    g_autofree char *folder = fresh_path("two"), *table = fresh_path("second.csv");
    g_auto(Ran) both =
        shell("\"$0\" sweep " GRID " --out %s >%s & \"$0\" sweep " GRID " --seed 9 --out %s >/dev/null & "
              "\"$0\" sweep " GRID " --out %s; wait",
              folder, table, folder, folder);
    g_autofree char *second = test_contents(table);
    assert_whole_table(both.out);
    assert_whole_table(second);
    g_assert_cmpuint(count_files(folder, ""), ==, GRID_POINTS + GRID_POINTS);
}

static void mpirun_gives_the_one_table(void) {
    g_autofree char *mpirun = g_find_program_in_path("mpirun.openmpi"), *folder = fresh_path("mpi");
    if (!mpirun) {
        g_test_skip("Open MPI's mpirun is not installed");
        return;
    }
    g_auto(Ran) ran = shell("%s %s --oversubscribe --mca oob_tcp_if_include lo -n 3 \"$0\" sweep " GRID " --out %s",
                            mpirun, geteuid() == 0 ? "--allow-run-as-root" : "", folder);
    g_assert_cmpint(ran.status, ==, 0);
    assert_whole_table(ran.out);
}

static void a_point_out_of_memory_costs_no_other(void) {
    g_auto(Ran) starts = shell("ulimit -v 150000 && \"$0\" --version; exit $?");
    if (starts.status != 0) {
        g_test_skip("this build cannot start under a memory limit");
        return;
    }
    g_auto(Ran) ran =
        shell("ulimit -c 0 && ulimit -v 150000 && \"$0\" sweep " LATENT " --gpus 65536,2,4 --runs 0 --csv");
    g_assert_cmpint(ran.status, ==, 2);
    assert_contains(ran.out, "\n65536,,,,failed,");
    assert_contains(ran.out, "process ran out of memory");
    assert_contains(ran.out, "\n2,3603.");
    assert_contains(ran.out, "\n4,3603.");
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/sweep-store/changes", any_change_makes_a_new_point);
    g_test_add_func("/sweep-store/folder-and-build", a_changed_folder_or_build_makes_a_new_point);
    g_test_add_func("/sweep-store/damaged", a_damaged_point_is_made_again);
    g_test_add_func("/sweep-store/kill", it_resumes_after_a_kill_and_outlives_a_task);
    g_test_add_func("/sweep-store/progress", a_terminal_gets_a_progress_bar);
    g_test_add_func("/sweep-store/tasks", one_task_prints);
    g_test_add_func("/sweep-store/two-sweeps", two_sweeps_share_a_folder);
    g_test_add_func("/sweep-store/mpirun", mpirun_gives_the_one_table);
    g_test_add_func("/sweep-store/memory", a_point_out_of_memory_costs_no_other);
    return g_test_run();
}
