"""What `cmake --install` and the .deb give works from another folder than it was installed in.

SKEW_TEST_CLONE=URL also builds a clone of that repository, installs it, and deletes the clone before it runs.
"""

import json
import os
import re
import shlex
import shutil
import tempfile
import unittest
from pathlib import Path

from support.support import BUILD, SOURCE, main, needs, run

CACHE = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
CMAKE, CC, CXX = (CACHE[f"CMAKE_{name}"] for name in ("COMMAND", "C_COMPILER", "CXX_COMPILER"))
LIB = CACHE["CMAKE_INSTALL_LIBDIR"]
FLAGS = shlex.split(CACHE["CMAKE_C_FLAGS"])  # a build for coverage, say, needs them to link
EXAMPLE_PRINTS = re.search(
    r"^\$ \./overlap\n(.*?)```", (SOURCE / "docs/library.md").read_text(), re.MULTILINE | re.DOTALL
)[1]

# It has its own functions under names that the library uses inside, and its own copy of a template of the library's.
CPP_PROGRAM = """
#include <skew.h>
#include <string>
#include <vector>
extern "C" int fail() { return 0; }
extern "C" int fabric_new() { return 0; }
int main() {
    g_autoptr(SkewTrace) trace = skew_trace_parse("t", R"({"skew":1,"ranks":2}
        {"op":"all_reduce","bytes":1e6})", nullptr);
    g_autoptr(SkewSystem) system = skew_system_open(nullptr, nullptr);
    g_autoptr(SkewRun) run = skew_run(trace, system, nullptr, nullptr);
    std::vector<std::string> words{"took", std::string(skew_run_time_us(run) > 1 ? "time" : "none")};
    printf("%s %s", words[0].c_str(), words[1].c_str());
    return fail() + fabric_new();
}
"""

# It declares CUDA's calls itself, so that it builds with no toolkit.
RACY_PROGRAM = """
#include <stddef.h>
int cudaMalloc(void **, size_t), cudaStreamCreate(void **), cudaMemsetAsync(void *, int, size_t, void *);
int main(void) {
    void *buffer, *one, *other;
    return cudaMalloc(&buffer, 4096) || cudaStreamCreate(&one) || cudaStreamCreate(&other) ||
           cudaMemsetAsync(buffer, 1, 4096, one) || cudaMemsetAsync(buffer, 2, 4096, other);
}
"""


def scratch(test):
    folder = tempfile.TemporaryDirectory()
    test.addClassCleanup(folder.cleanup)
    return Path(folder.name)


def install(*command):
    """Leaves the build's manifest, which may list a real installation, as it was."""
    manifest = BUILD / "install_manifest.txt"
    before = manifest.read_bytes() if manifest.exists() else None
    try:
        run(*command)
    finally:
        manifest.unlink(missing_ok=True) if before is None else manifest.write_bytes(before)


class Works:
    """The tests of any installation, which is in `prefix`."""

    def skew(self, *arguments, status=0):
        return run(self.prefix / "bin/skew", *arguments, status=status, cwd=self.folder)

    def build_with_pkg_config(self, compiler, source, *options):
        flags = run("pkg-config", "--cflags", "--libs", "skew", PKG_CONFIG_PATH=self.prefix / LIB / "pkgconfig")
        run(
            compiler,
            *FLAGS,
            "-Wall",
            "-Wextra",
            "-Werror",
            *options,
            source,
            *shlex.split(flags),
            "-o",
            self.folder / "built",
        )
        return self.folder / "built"

    def test_the_main_job(self):
        dump = self.prefix / "share/skew/traces/xla-19555-dump"
        result = json.loads(self.skew("run", dump, "--xla-permute", "memcpy", "--json"))
        self.assertEqual((result["verdict"], result["gpus"]), ("faulty", 4))
        self.assertGreater(result["time_us"], 1000)
        self.assertIn("clean", self.skew("check", self.prefix / "share/skew/traces/xla-19555.fixed.jsonl"))

    def test_it_records_a_program(self):
        (self.folder / "racy.c").write_text(RACY_PROGRAM)
        run(CC, "racy.c", "-L", self.prefix / "lib/skew", "-lcuda", "-o", "racy", cwd=self.folder)
        self.skew("record", "--gpus", 1, "-o", "racy.jsonl", "--", "./racy")
        findings = json.loads(self.skew("check", "racy.jsonl", "--json", status=1))["findings"]
        self.assertEqual([(found["kind"], found["hazard"]) for found in findings], [("race", "WAW")])

    def test_the_example_links_by_pkg_config(self):
        program = self.build_with_pkg_config(CC, self.prefix / "share/skew/examples/overlap.c", "-std=c11")
        self.assertEqual(run(program), EXAMPLE_PRINTS)


class Moved(Works, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = scratch(cls)
        install(CMAKE, "--install", BUILD, "--prefix", cls.folder / "first")
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved")
        commands = re.findall(r"^  ([a-z]\S*) ", run(BUILD / "skew", "--help"), re.MULTILINE)
        helps = {command: run(BUILD / "skew", command, "--help") for command in commands}
        cls.flags = {
            name: set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.MULTILINE)) | {"--help"}
            for name, text in helps.items()
        }

    def test_no_file_needs_the_source_the_build_or_the_first_prefix(self):
        places = b"|".join(re.escape(bytes(path)) for path in (SOURCE, BUILD, self.folder / "first"))
        needed = re.compile(
            rb"(?<![\w./])(?:" + places + rb")(?![\w./-]*\.(?:c|cpp|cu|h|inc)\b)(?![\w.-])"
        )  # assertions name those
        for path in self.prefix.rglob("*"):
            self.assertTrue(path.exists() and path.resolve().is_relative_to(self.prefix.resolve()), path)
            self.assertNotIn("simgrid", path.name)
            if path.is_file() and b".debug_info" not in (content := path.read_bytes()):
                self.assertIsNone(needed.search(content), path)

    def test_all_that_the_program_finds_beside_itself_is_there(self):
        for path in (*BUILD.glob("lib/skew/**/*"), *BUILD.glob("libexec/skew/*")):
            if "__pycache__" not in path.parts:
                self.assertTrue((self.prefix / path.relative_to(BUILD)).exists(), path)

    def test_the_library_exports_the_header_and_no_more(self):
        symbols = run(CACHE["CMAKE_NM"], "--extern-only", "--defined-only", self.prefix / LIB / "libskew.a")
        header = re.sub(r"//.*", "", (self.prefix / "include/skew.h").read_text())
        self.assertEqual(
            set(re.findall(r"^\w+ \w (.*)", symbols, re.MULTILINE)), set(re.findall(r"\b(skew_\w+)\(", header))
        )

    def test_the_example_links_by_find_package(self):
        folder, options = self.folder / "example", [f"-DCMAKE_C_COMPILER={CC}", f"-DCMAKE_C_FLAGS={shlex.join(FLAGS)}"]
        run(
            CMAKE,
            "-S",
            self.prefix / "share/skew/examples",
            "-B",
            folder,
            f"-DCMAKE_PREFIX_PATH={self.prefix}",
            *options,
        )
        run(CMAKE, "--build", folder)
        self.assertEqual(run(folder / "overlap"), EXAMPLE_PRINTS)

    def test_cpp_links_beside_names_of_its_own(self):
        (self.folder / "own.cpp").write_text(CPP_PROGRAM)
        self.assertEqual(run(self.build_with_pkg_config(CXX, self.folder / "own.cpp")), "took time")

    def test_the_library_goes_into_a_shared_object(self):
        self.build_with_pkg_config(CC, self.prefix / "share/skew/examples/overlap.c", "-shared", "-fPIC", "-Wl,-z,defs")

    def test_the_schemas_are_there(self):
        for name in ("trace", "system"):
            self.assertIn("$schema", json.loads((self.prefix / f"share/skew/schemas/{name}.schema.json").read_text()))

    def test_the_man_page_has_every_flag_of_every_command(self):
        page = (self.prefix / "share/man/man1/skew.1").read_text().replace("\\-", "-")
        sections = {section.split()[0]: section for section in page.split("\n.SS skew ")[1:]}
        shown = {name: set(re.findall(r"\\fB(--[\w-]+)", text)) | {"--help"} for name, text in sections.items()}
        self.assertEqual(shown, self.flags)
        self.assertEqual(len(shown), len(list((SOURCE / "tools/cli/commands").glob("*.c"))))

    @needs("groff")
    def test_the_man_page_sets_with_no_warning(self):
        self.assertEqual(
            run("sh", "-c", 'groff -man -Tutf8 -ww -z "$0" 2>&1', self.prefix / "share/man/man1/skew.1"), ""
        )

    def check_completion(self, complete):
        """`complete` gives, for each line, the words that a shell offers for the last one."""
        wanted = {"skew sw": {"sweep"}, "skew system sh": {"show"}, "skew collective all_g": {"all_gather"}}
        wanted["skew run --system h100-"] = {"h100-p5", "h100-sxm"}
        wanted["skew run --fidelity "] = {"flow", "step"}
        wanted["skew check --xla-permute memcpy-r"] = {"memcpy-ready", "memcpy-ready-done"}
        wanted["skew run --set nvlink.gb"] = {"nvlink.gb_per_s="}
        wanted |= {f"skew {name} --": flags for name, flags in self.flags.items()}
        offered = complete(list(wanted))
        self.assertEqual({line: set(words.split()) for line, words in zip(wanted, offered)}, wanted)

    def test_bash_completes(self):
        script = """source "$0"; compopt() { :; }
            for COMP_LINE; do COMP_POINT=${#COMP_LINE}; _skew skew "${COMP_LINE##*[ =:]}"; echo "${COMPREPLY[@]}"; done"""

        def complete(lines):
            file = self.prefix / "share/bash-completion/completions/skew.bash"
            return run("bash", "-c", script, file, *lines, cwd=self.folder).splitlines()

        self.check_completion(complete)
        self.assertEqual(complete(["skew run gen:fs", "skew run --launch=o"]), ["fsdp", "one-thread"])

    @needs("fish")
    def test_fish_completes(self):
        script = "source $argv[1]; for line in $argv[2..]; echo (complete -C $line | string split -f1 \\t); end"
        file = self.prefix / "share/fish/vendor_completions.d/skew.fish"
        self.check_completion(
            lambda lines: run(
                "fish", "--no-config", "-c", script, file, *lines, cwd=self.folder, HOME=self.folder
            ).splitlines()
        )

    @needs("zsh")
    def test_zsh_completes(self):
        script, functions = SOURCE / "tests/support/complete.zsh", self.prefix / "share/zsh/site-functions"
        self.check_completion(lambda lines: run("zsh", "-f", script, functions, *lines, cwd=self.folder).splitlines())


@needs("dpkg-deb", "dpkg-shlibdeps")
class Debian(Works, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = scratch(cls)
        # With this generator's name, cpack does not build first.
        options = ["-D", "CPACK_CMAKE_GENERATOR=Ninja", "-B", cls.folder]
        install(CACHE["CMAKE_CPACK_COMMAND"], "--config", BUILD / "CPackConfig.cmake", *options)
        (cls.package,) = cls.folder.glob("skew_*.deb")
        run("dpkg-deb", "-x", cls.package, cls.folder / "root")
        cls.prefix = cls.folder / "root/usr"

    def test_it_declares_what_it_links_and_no_cuda(self):
        depends = run("dpkg-deb", "-f", self.package, "Depends")
        for name in ("libsimgrid", "libglib2.0", "libcjson", "zlib", "libstdc++", "libc6"):
            self.assertIn(name, depends)
        self.assertNotRegex(depends + run("dpkg-deb", "-f", self.package, "Recommends"), "(?i)cuda|nvidia|nccl|cublas")

    def test_files_are_where_debian_looks(self):
        for name in ("man/man1/skew.1.gz", "zsh/vendor-completions/_skew", "doc/skew/copyright"):
            self.assertTrue((self.prefix / "share" / name).is_file(), name)


@unittest.skipUnless(os.environ.get("SKEW_TEST_CLONE"), "set SKEW_TEST_CLONE to a git URL")
class Cloned(Works, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = scratch(cls)
        clone = cls.folder / "clone"
        run("git", "clone", "--quiet", os.environ["SKEW_TEST_CLONE"], clone)
        run(clone / "tools/setup.sh")
        run(CMAKE, "--install", clone / "build", "--prefix", cls.folder / "first")
        shutil.rmtree(clone)
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved")


if __name__ == "__main__":
    main()
