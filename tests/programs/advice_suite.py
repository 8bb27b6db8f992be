"""Each broken program that suite.py has recorded gives one short finding, and those of CURES a patch that records clean.

usage: advice_suite.py BUILD_FOLDER PATTERN TABLE
"""

import re
import subprocess
import sys

from suite import BUILD, TRACES, expected_of, name_of, picked_rows

LONGEST_FINDING = 20
# These have several faults by design, or one whose cure differs between a rank and its peers.
SEVERAL = ("host_operands.", "symmetric_memory.two_shot.")
# What the advice must say where it is no statement to add.
ADVICE = {
    "graph_loses_workspace": "keep the memory that torch/graph_loses_workspace.py",
    "pinned_slice_untracked": "copy from the pinned tensor or from a view of it",
    "saver_with_quick_disk": "give each one of its own",
}
# What a patch must add, for the programs whose fixed form adds a wait or a record_stream.
CURES = {
    "aliases.backward": "torch.cuda.default_stream().wait_stream(side)",
    "aliases.nested": "torch.cuda.current_stream().wait_stream(state.outer)",
    "async_all_reduce": "work.wait()",
    "compiled_output": "side.wait_stream(torch.cuda.current_stream())",
    "early_download_read": ".synchronize()",
    "expert_on_side_stream": "side.wait_stream(torch.cuda.current_stream())",
    "fake_process_group": "work.wait()",
    "graph_warmup_not_joined": "torch.cuda.current_stream().wait_stream(side)",
    "missing_join": "torch.cuda.current_stream().wait_stream(side)",
    "missing_record_stream": "x.record_stream(side)",
    "missing_wait_stream": "side.wait_stream(torch.cuda.current_stream())",
    "offload_from_third_stream": "shard.record_stream(reduce)",
    "shared_bucket_refilled": "torch.cuda.current_stream().synchronize()",
    "unsafe_free_not_reused": "x.record_stream(side)",
    "wait_on_other_stream": "statistic.record_stream(side)",
    "works.coalesced": "manager.wait()",
    "works.dropped": "work = dist.all_reduce(\n+    work.wait()",
    "works.gathered": "gathering.wait()",
    "works.listed": "for work in handles:\n+        work.wait()",
    "works.ring": "for work in requests:\n+            work.wait()",
    "works.wrapped": "self.pending.wait()",
}


def skew(*arguments):
    return subprocess.run([BUILD / "skew", *arguments], capture_output=True, text=True, check=False)


def fault_of(trace):
    """What is wrong with the advice for a trace, or None."""
    done = skew("check", trace)
    findings = done.stdout.split("\n\n")[:-1] + re.findall(
        r"(?ms)^warning: (?:unsafe-free|thread-order).*?\n\n", done.stderr
    )
    several = len(findings) > 1 and not trace.name.startswith(SEVERAL)
    if several or any(len(finding.splitlines()) > LONGEST_FINDING for finding in findings):
        return f"it is not one short finding:\n{done.stdout}{done.stderr}"
    words = ADVICE.get(trace.name.partition(".")[0], "")
    if words not in done.stdout or re.search(r"fix: .*\bline \d", done.stdout):
        return f"it lacks `{words}`, or speaks of the trace's lines:\n{done.stdout}"
    cure = next((cure for name, cure in CURES.items() if trace.name.startswith(f"{name}.")), None)
    if not cure:
        return None
    done = skew("fix", "--patch", trace)
    added = re.findall(r"(?m)^\+(?!\+\+).*", done.stdout)
    if done.returncode or len(added) != len(cure.splitlines()) or cure not in "\n".join(added):
        return f"its patch is not {cure}, or is not proved:\n{done.stdout}{done.stderr}"
    return None


def main():
    right = True
    for row in picked_rows():
        if ("broken" in row["argument"].split() or row.get("packages")) and expected_of(row) != "clean":
            for trace in sorted(TRACES.glob(f"{name_of(row)}.*jsonl")):
                fault = fault_of(trace)
                print(f"FAILED  {trace.name}: {fault}" if fault else f"ok      the advice for {trace.name}", flush=True)
                right &= not fault
    sys.exit(not right)


main()
