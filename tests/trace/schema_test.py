"""The JSON Schemas accept and refuse what skew's parsers do. The names that are tried come from the parsers' tables."""

import json
import re
import tempfile
import unittest
from pathlib import Path

from support.support import BUILD, SOURCE, main, run

try:
    from jsonschema import Draft7Validator
except ImportError:
    Draft7Validator = None

PROBE = BUILD / "tests/schema_probe"
NAMES = json.loads(run(PROBE, "names"))
HEADER = {"skew": 1, "ranks": 262144}
SHAPES = [
    {"kind": "matmul", "m": 1, "n": 1, "k": 1},
    {"kind": "attention", "heads": 1, "queries": 1, "keys": 1, "head": 1},
    {"kind": "convolution", "channels": 1, "filters": 1, "pixels": 1, "window": 1},
    {"kind": "foreach", "elements": 1, "tensors": 1},
    {"kind": "reduction", "rows": 1, "columns": 1},
]
RECORDED = {"ranks": [0], "gpu_span_us": 1}

# Of every type, and on both sides of every limit.
VALUES = [
    *(1, "x", [0], False, ["x"], RECORDED, {"buf": "x"}, [{"buf": "x"}], None, {}, [], [0, 0], [0.5], [-1], [[]], "+1"),
    *("-2", "1", "+x", 0, -1, 1.5, 2.0, 262143, 262144, 262145, 2**31 - 1, 2**31, 10**10, 10**10 + 1, 2**53 - 1, 2**53),
    *(1 - 2**53, -(2**53), 1e12, 1.1e12, -1e12, -1.1e12, 1e21, 1.1e21, 1e24, 1.1e24, 1e30, 1.1e30),
    *(2**40, 2**40 + 1, *SHAPES, {"ops": 1}),
]

# A schema cannot compare one value with another.
BEYOND_A_SCHEMA = re.compile(
    "the members among them|one of the trace's ranks|a rising list of the trace's ranks"
    "|whole communicators|is for a family"
)


def errors_of(kind, texts):
    return run(PROBE, kind, stdin="".join(text + "\0" for text in texts)).split("\n")[: len(texts)]


def as_trace(record):
    """The least trace in which the record can stand."""
    if "op" not in record:
        return json.dumps(record)
    before = [{"op": "repeat", "count": 1}] if record["op"] == "end" else []
    for name in (record.get("comm"), record.get("class")):
        if record["op"] != "comm" and isinstance(name, str) and name != "world":
            before.append({"op": "comm", "comm": name, "ranks": [0]})
    after = [{"op": "end"}] if record["op"] == "repeat" else []
    return "\n".join(json.dumps(line) for line in (HEADER, *before, record, *after))


def enumerated(schema):
    """Every word of the schema's lists of values."""
    if isinstance(schema, list):
        return [word for part in schema for word in enumerated(part)]
    return [*schema.get("enum", []), *enumerated(list(schema.values()))] if isinstance(schema, dict) else []


@unittest.skipUnless(Draft7Validator, "needs python3-jsonschema")
class Schema(unittest.TestCase):
    """What the tests of both schemas do."""

    kind = ""
    text_of = staticmethod(json.dumps)

    @classmethod
    def setUpClass(cls):
        cls.schema = json.loads((SOURCE / f"schemas/{cls.kind}.schema.json").read_text())
        Draft7Validator.check_schema(cls.schema)
        cls.validator = Draft7Validator(cls.schema)

    def errors(self, documents):
        return errors_of(self.kind, [self.text_of(document) for document in documents])

    def accepted(self, documents):
        return [document for document, error in zip(documents, self.errors(documents)) if not error]

    def agree(self, documents):
        differences = [
            f"{json.dumps(document)}: skew {f'says {error}' if error else 'accepts it'}"
            for document, error in zip(documents, self.errors(documents))
            if self.validator.is_valid(document) == bool(error) and not BEYOND_A_SCHEMA.search(error)
        ]
        self.assertFalse(differences, f"schemas/{self.kind}.schema.json differs on\n" + "\n".join(differences[:20]))


class Traces(Schema):
    kind = "trace"
    text_of = staticmethod(as_trace)

    def least(self, op):
        """A record that the parser accepts, found by adding what it asks for."""
        record = {"op": op} | ({"stream": "x"} if op == "capture_begin" else {})
        while error := self.errors([record])[0]:
            asked = re.search(r"needs the field `(\w+)`|`(\w+)` is |or `(bytes)`", error)
            self.assertTrue(asked, error)
            field = asked[asked.lastindex]
            record[field] = VALUES[VALUES.index(record[field]) + 1] if field in record else VALUES[0]
        return record

    def try_values(self, place, least, field):
        """Compares the two on every value of a field, and returns one that is sound."""
        bare = {key: least[key] for key in least if key not in ("src", "dst")}
        for base in (least, least | {"us": 1}, bare, bare | {"bytes": 8}, bare | {"direction": "host_to_host"}):
            listed = re.search("unknown .* use one of: (.*)", self.errors([place(base | {field: "?" * 40})])[0])
            values = VALUES + (listed[1].split(", ") + enumerated(self.schema) if listed else [])
            records = [place(base | {field: value}) for value in values]
            if sound := [value for value, error in zip(values, self.errors(records)) if not error]:
                self.agree(records)
                return sound[0]
        raise AssertionError(f"no value of `{field}` suits {place(least)}; add one to VALUES")

    def try_objects(self, place, objects):
        """Gives each object every field, and takes away each that it has. Returns the fields that the parser knows."""
        fields = [field for field in (*NAMES["fields"], "x_own", "unknown") if field != "op"]
        sound = {}
        for least in objects:
            for field, error in zip(fields, self.errors([place(least | {field: None}) for field in fields])):
                if "has no field" not in error and field not in sound:
                    sound[field] = self.try_values(place, least, field)
        for least in objects:
            more = [least | {field: sound.get(field, 1)} for field in fields]
            more += [least | {"us": 1, field: 1} for field in ("wait_us", "tail_us")]
            fewer = [{key: least[key] for key in least if key != field} for field in least]
            self.agree([place(one) for one in (least, *more, *fewer)])
        return set(sound)

    def test_every_field_of_every_op_and_object(self):
        known = self.try_objects(dict, [self.least(op) for op in NAMES["ops"]])
        known |= self.try_objects(dict, [HEADER])
        known |= self.try_objects(lambda recorded: HEADER | {"recorded": recorded}, [RECORDED])
        known |= self.try_objects(lambda region: {"op": "memset", "dst": region}, [{"buf": "x"}])
        known |= self.try_objects(lambda shape: {"op": "kernel", "shape": shape}, SHAPES)
        known |= self.try_objects(lambda calls: {"op": "host", "host_calls": calls}, [{"ops": 1}])
        self.assertEqual(known, {*NAMES["fields"], "x_own"} - {"op"}, "a new kind of object needs a line here")
        self.assertCountEqual(self.schema["definitions"]["op"]["properties"]["op"]["enum"], NAMES["ops"])

    def test_both_refuse_bad_records(self):
        bad = [
            {"op": "kernal"},
            {"op": 7},
            {"skew": 2, "ranks": 1},
            {"op": "capture_begin", "graph": "g", "stream": "default"},
            {"op": "comm", "comm": "world", "ranks": [0]},
            {"op": "memcpy", "bytes": 8},
            {"op": "memcpy", "src": "x", "bytes": 8, "direction": "host_to_host"},
            {"op": "all_reduce", "bytes": 8, "wait_us": 1},
            {"op": "kernel", "reads": [{"buf": "x", "size": 8}]},
            [],
        ]
        self.assertEqual(self.accepted(bad), [])
        self.agree(bad)

    def test_the_examples_and_what_skew_writes_validate(self):
        files = [path for folder in ("traces", "tests/data/cases") for path in (SOURCE / folder).rglob("*.jsonl")]
        self.assertGreater(len(files), 50)
        texts = [path.read_text() for path in files]
        texts.append(run(BUILD / "skew", "import", SOURCE / "tests/data/xla/jax-0.10.2/cm_unrolled", "-o", "-"))
        texts.append(run(BUILD / "skew", "gen", "fsdp", "--set", "work.layers=1"))
        for line in {line for text in texts for line in text.splitlines() if line.strip() and line[0] != "#"}:
            self.validator.validate(json.loads(line))


def spellings(key):
    """Each way to write a dotted key, as a function of its value."""
    parts = key.split(".")
    yield lambda value: {key: value}
    for cut in range(1, len(parts)):
        for inner in spellings(".".join(parts[cut:])):
            yield lambda value, cut=cut, inner=inner: {".".join(parts[:cut]): inner(value)}


class Systems(Schema):
    kind = "system"

    def test_the_file_is_what_the_keys_make(self):
        with tempfile.TemporaryDirectory() as folder:
            made = Path(folder) / "schema.json"
            run(BUILD / "tools/install/describe", "system-schema", made)
            self.assertTrue(json.loads(made.read_text()) == self.schema, "run `cmake --build build --target schemas`")

    def test_every_key(self):
        files = []
        for key in NAMES["keys"]:
            rule = self.schema["definitions"][key]
            sound = rule.get("enum") or [rule["minimum"], rule["maximum"], str(rule["minimum"])]
            values = [*sound, -1, 1.5, 1e30, "100Gbit", "3 parsecs", True, None, [1], {}]
            files += [{key: value} for value in values] + [spell(sound[0]) for spell in spellings(key)]
        self.agree([{"skew_system": 1} | file for file in files])

    def test_the_rest_of_a_file(self):
        link = {"from": "gpu0-7", "to": "cpu0"}
        sound = [
            {},
            {"$schema": "x"},
            {"x_own": {}},
            {"net": {"x_own": 1}},
            {"links": [link | {"share": 2, "x_own": 1}]},
        ]
        bad = [{"skew_system": 2}, {"base": "h100"}, {"nvlink": {}}, {"nvlink": 1}, {"net": {"gbps": 1}}, {"nets": 1}]
        bad += [
            {"links": links}
            for links in ({}, [{"from": "gpu0"}], [link | {"to": "disk0"}], [link | {"share": 0}], [link | {"rate": 1}])
        ]
        sound, bad = ([{"skew_system": 1} | file for file in files] for files in (sound, bad))
        self.assertEqual(self.accepted([*sound, *bad, {}]), sound)
        self.agree([*sound, *bad, {}])

    def test_the_built_in_systems_validate(self):
        paths = list((SOURCE / "configs").glob("*.json"))
        self.assertTrue(paths)
        for path in paths:
            self.validator.validate(json.loads(path.read_text()))
        self.validator.validate(json.loads(run(BUILD / "skew", "system", "show", "v100-dgx1", "--json")))


if __name__ == "__main__":
    main()
