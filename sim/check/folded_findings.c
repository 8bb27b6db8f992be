#include "sim/check/folded_findings.h"

void colour_by_lines(const Plan *plan, uint64_t *colours) {
    g_autofree uint64_t *lines = g_new0(uint64_t, plan->rank_sets->len);
    for (uint32_t i = 0; i < plan->program->ops->len; i++)
        lines[program_op(plan->program, i)->ranks] += colour_with(0, program_op(plan->program, i)->line);
    for (uint32_t set = 0; set < plan->rank_sets->len; set++)
        for (uint32_t member = 0; lines[set] && member < plan_set_size(plan, set); member++)
            colours[plan_set_rank(plan, set, member)] += lines[set];
}

Fold *fold_by_lines(const Fold *fold) {
    const Symmetry *symmetry = fold->symmetry;
    g_autofree uint64_t *colours = g_memdup2(symmetry->colours, symmetry->vertex_count * sizeof *colours);
    colour_by_lines(symmetry->plan, colours);
    return colours_refine(colours, symmetry->vertex_count, symmetry->arcs) ? fold_refined(fold, colours) : NULL;
}

uint8_t *fold_kept_homes(const Fold *fold) {
    uint8_t *kept = g_malloc0(fold->plan->ranks);
    for (uint32_t i = 0; i < fold->rank_classes; i++)
        kept[fold->kept[i]] = true;
    return kept;
}

// The other kinds are about partners, which a fold has changed, or about other orders of flags and threads.
static bool unfolds(const Finding *finding) {
    return !finding->schedule && (kind_is_about_data(finding->kind) || finding->kind == WARNING_NEVER_RECORDED ||
                                  finding->kind == WARNING_COPY_SIZES || finding->kind == WARNING_UNSAFE_FREE);
}

bool folded_findings_hold(const Findings *inexact, const Findings *exact) {
    bool hold = inexact->instances == exact->instances && inexact->all->len == exact->all->len;
    for (uint32_t i = 0; hold && i < exact->all->len; i++)
        hold = unfolds(exact->all->pdata[i]) && findings_find(inexact, exact->all->pdata[i]);
    return hold;
}

void folded_findings_unfold(Findings *findings, const Fold *fold) {
    findings->program = fold->symmetry->plan->program;
    for (uint32_t i = 0; i < findings->all->len; i++) {
        Finding *finding = findings->all->pdata[i];
        unfold_site(&finding->first, fold);
        unfold_site(&finding->second, fold);
        for (uint32_t k = 0; finding->ops && k < finding->ops->len; k++)
            unfold_site(&g_array_index(finding->ops, FindingOp, k).site, fold);
        for (uint32_t rank = 0; finding->ranks && rank < findings->ranks; rank++) {
            uint32_t kept = fold_kept_for(fold, rank);
            finding->ranks[rank / 8] |= (finding->ranks[kept / 8] >> kept % 8 & 1U) << rank % 8;
        }
    }
}
