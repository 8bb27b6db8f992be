// Reads the matrix that `nvidia-smi topo -m` prints, with tabs or spaces. It says how far apart the devices are, and
// not what lies between, so this builds the simplest tree that has those distances.
#include "sim/import/topology/inventory.h"

#include <string.h>

// No GPU has more NVLinks than this, so a matrix that would need more shows a switch.
enum { MOST_NVLINKS = 18, MOST_VOLTA_NVLINKS = 6 };

// A cell above 0 is a number of NVLinks, which hides the way over PCIe.
enum { CELL_SELF = 0, CELL_SWITCH = -1, CELL_SOCKET = -2, CELL_APART = -3 };

typedef struct {
    Unit unit, cpu;
    uint32_t line;  // of its row; 0 if it has none
    char *affinity; // the CPUs near a GPU, or NULL
    uint32_t group; // the first device behind the same switch
} Device;

typedef struct {
    LinkInventory *inventory;
    GPtrArray *names; // of the columns
    Device *devices;
    int *cells;
} Matrix;

static int *cell_at(const Matrix *matrix, uint32_t row, uint32_t column) {
    return &matrix->cells[(size_t)row * matrix->names->len + column];
}

// How many bytes at `at` part words: a space, a bar, or a terminal code, even one that lost its escape when it was
// pasted.
static size_t gap_at(const char *at) {
    size_t code = *at == '[' ? 1 + strspn(at + 1, "0123456789;") : 0;
    if (code && at[code] == 'm')
        return code + 1;
    return *at == '|' || *at == '\x1b' || g_unichar_isspace(g_utf8_get_char(at)) ? (size_t)(g_utf8_next_char(at) - at)
                                                                                 : 0;
}

static char **words_of(const char *line) {
    GPtrArray *words = g_ptr_array_new();
    for (const char *at = line; *at; at += gap_at(at)) {
        const char *start = at;
        while (*at && !gap_at(at))
            at = g_utf8_next_char(at);
        if (at > start)
            g_ptr_array_add(words, g_strndup(start, (size_t)(at - start)));
    }
    g_ptr_array_add(words, NULL);
    return (char **)g_ptr_array_free(words, false);
}

static bool is_gpu(const char *name) {
    return g_regex_match_simple("^GPU\\d+$", name, G_REGEX_CASELESS, 0);
}

static bool read_cell(const char *word, int *cell) {
    static const struct {
        const char *name;
        int cell;
    } known[] = {{"X", CELL_SELF},      {"PIX", CELL_SWITCH}, {"PXB", CELL_SWITCH}, {"PHB", CELL_SOCKET},
                 {"NODE", CELL_SOCKET}, {"SYS", CELL_APART},  {"SOC", CELL_APART}};
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
        *cell = known[i].cell;
        if (g_ascii_strcasecmp(word, known[i].name) == 0)
            return true;
    }
    guint64 links = 0;
    bool nvlink = !g_ascii_strncasecmp(word, "NV", 2) && g_ascii_string_to_unsigned(word + 2, 10, 1, 999, &links, NULL);
    *cell = (int)links;
    return nvlink;
}

static bool read_row(Matrix *matrix, char **words, uint32_t line, GError **error) {
    guint row = 0;
    if (!words[0] || !words[1] || !g_ptr_array_find_with_equal_func(matrix->names, words[0], g_str_equal, &row) ||
        matrix->devices[row].line || g_str_has_suffix(words[0], ":"))
        return true;
    uint32_t count = matrix->names->len, given = g_strv_length(words) - 1;
    for (uint32_t column = 0; column < count; column++) {
        if (column >= given)
            return fail_at(error, matrix->inventory->file, line,
                           "the row of %s has %u cells, and the header %u; save the output with no wrapped lines",
                           words[0], given, count);
        int *cell = cell_at(matrix, row, column);
        if (!read_cell(words[column + 1], cell) || (*cell == CELL_SELF) != (row == column))
            return fail_at(error, matrix->inventory->file, line,
                           "`%.40s` cannot stand in column %s; a cell is NV and a number, PIX, PXB, PHB, NODE or SYS, "
                           "and X on the diagonal",
                           words[column + 1], (const char *)matrix->names->pdata[column]);
    }
    matrix->devices[row].line = line;
    if (given > count && g_ascii_isdigit(*words[count + 1]))
        matrix->devices[row].affinity = g_strdup(words[count + 1]);
    return true;
}

// A NIC's row may be left out, since the GPUs' rows have its column.
static int between(const Matrix *matrix, uint32_t a, uint32_t b) {
    return matrix->devices[a].line ? *cell_at(matrix, a, b) : *cell_at(matrix, b, a);
}

static bool may_share_cpu(const Matrix *matrix, uint32_t device, Unit cpu) {
    const char *affinity = matrix->devices[device].affinity;
    for (uint32_t other = 0; other < device; other++) {
        const Device *member = &matrix->devices[other];
        bool elsewhere = affinity && member->affinity && strcmp(affinity, member->affinity) != 0;
        if (member->cpu.number == cpu.number && (elsewhere || between(matrix, device, other) == CELL_APART))
            return false;
    }
    return true;
}

static void join_groups(Matrix *matrix) {
    uint32_t count = matrix->names->len;
    for (uint32_t device = 0; device < count; device++) {
        matrix->devices[device].group = device;
        for (uint32_t other = 0; other < device; other++) {
            uint32_t own = matrix->devices[device].group, theirs = matrix->devices[other].group;
            for (uint32_t i = 0; i <= device && between(matrix, device, other) == CELL_SWITCH; i++)
                if (matrix->devices[i].group == MAX(own, theirs))
                    matrix->devices[i].group = MIN(own, theirs);
        }
    }
}

static bool build_tree(Matrix *matrix, GError **error) {
    LinkInventory *inventory = matrix->inventory;
    uint32_t count = matrix->names->len;
    g_autofree Unit *parents = g_new0(Unit, count);
    join_groups(matrix);
    for (uint32_t i = 0; i < count; i++) {
        Device *device = &matrix->devices[i];
        device->cpu = (Unit){UNIT_CPU, 0};
        while (device->cpu.number < inventory->counts[UNIT_CPU] && !may_share_cpu(matrix, i, device->cpu))
            device->cpu.number++;
        if (device->cpu.number == inventory->counts[UNIT_CPU] &&
            !inventory_add(inventory, UNIT_CPU, device->line, &device->cpu, error))
            return false;
        bool leads = false;
        for (uint32_t other = i + 1; other < count; other++)
            leads |= matrix->devices[other].group == i;
        parents[i] = device->group == i ? device->cpu : parents[device->group];
        if (leads && !inventory_add(inventory, UNIT_SWITCH, device->line, &parents[i], error))
            return false;
        if (leads)
            inventory_link(inventory->pcie, parents[i], device->cpu, 0);
        inventory_link(inventory->pcie, device->unit, parents[i], 0);
    }
    return true;
}

static bool build_nvlinks(Matrix *matrix, GError **error) {
    LinkInventory *inventory = matrix->inventory;
    uint32_t gpus = inventory->counts[UNIT_GPU];
    int most = inventory->base->nccl.generation == GENERATION_VOLTA ? MOST_VOLTA_NVLINKS : MOST_NVLINKS;
    int first = gpus > 1 ? *cell_at(matrix, 0, 1) : 0;
    bool switched = gpus > 2 && first * (int)(gpus - 1) > most;
    for (uint32_t a = 0; a < gpus; a++) {
        for (uint32_t b = 0; b < a; b++) {
            int links = MAX(*cell_at(matrix, a, b), 0);
            if (links != MAX(*cell_at(matrix, b, a), 0))
                return fail_at(error, inventory->file, matrix->devices[a].line,
                               "GPU%u and GPU%u disagree on the NVLinks between them; make the matrix symmetric", a, b);
            switched &= links == first;
            if (links)
                inventory_link(inventory->nvlinks, (Unit){UNIT_GPU, b}, (Unit){UNIT_GPU, a}, links);
        }
    }
    if (switched)
        g_array_set_size(inventory->nvlinks, 0);
    for (uint32_t gpu = 0; gpu < gpus && switched; gpu++)
        inventory_link(inventory->nvlinks, (Unit){UNIT_GPU, gpu}, (Unit){UNIT_NVSWITCH, 0}, first);
    inventory->knows_nvlinks = true;
    return true;
}

// The columns are the GPUs, then the NICs under any name, then those of affinity.
static uint32_t read_header(Matrix *matrix, char **lines) {
    static const char *const ends[] = {"CPU", "NUMA", "GPU", NULL};
    for (uint32_t i = 0; lines[i]; i++) {
        g_auto(GStrv) words = words_of(lines[i]);
        int cell = 0;
        if (!words[0] || g_ascii_strcasecmp(words[0], "GPU0") != 0 || (words[1] && read_cell(words[1], &cell)))
            continue;
        for (char **word = words; *word && !g_strv_contains(ends, *word); word++)
            g_ptr_array_add(matrix->names, g_strdup(*word));
        return i + 1;
    }
    return 0;
}

static bool read_matrix(Matrix *matrix, char **lines, uint32_t header, GError **error) {
    LinkInventory *inventory = matrix->inventory;
    uint32_t count = matrix->names->len;
    for (uint32_t i = 0; i < count; i++) {
        bool gpu = is_gpu(matrix->names->pdata[i]) && !inventory->counts[UNIT_NIC];
        if (!inventory_add(inventory, gpu ? UNIT_GPU : UNIT_NIC, header, &matrix->devices[i].unit, error))
            return false;
    }
    matrix->cells = g_new0(int, (size_t)count *count);
    for (uint32_t i = header; lines[i]; i++) {
        g_auto(GStrv) words = words_of(lines[i]);
        if (!read_row(matrix, words, i + 1, error))
            return false;
    }
    for (uint32_t gpu = 0; gpu < inventory->counts[UNIT_GPU]; gpu++)
        if (!matrix->devices[gpu].line)
            return fail_at(error, inventory->file, header, "the header has %s, and no row does; give the whole output",
                           (const char *)matrix->names->pdata[gpu]);
    return build_tree(matrix, error) && build_nvlinks(matrix, error);
}

bool inventory_read_smi(LinkInventory *inventory, const char *text, GError **error) {
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    Matrix matrix = {.inventory = inventory, .names = names};
    uint32_t header = read_header(&matrix, lines);
    if (!header)
        return fail_at(error, inventory->file, 1,
                       "this is no topology: no line begins with the column GPU0; give the output of `nvidia-smi topo "
                       "-m`, or NCCL's topology XML");
    g_autofree Device *devices = matrix.devices = g_new0(Device, names->len);
    bool read = read_matrix(&matrix, lines, header, error);
    for (uint32_t i = 0; i < names->len; i++)
        g_free(devices[i].affinity);
    g_free(matrix.cells);
    return read;
}
