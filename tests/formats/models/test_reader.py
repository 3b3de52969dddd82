"""Model files: their semantics, and the errors for corrupt ones."""

import bz2
import contextlib
import gzip
import itertools
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scenes
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_flow

from mrfcli import InputError, NoSolutionError, minimize
from mrfcli.formats.models.reader import read_model

UAI, DIMACS = ((scenes.SAMPLE_DATA / name).read_text() for name in ("sprinkler.uai", "pipes.max"))
TEXT_ENCODERS = {
    "bom and crlf": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines and tabs": lambda text: ("\n" + text.replace("\n", " \n\n").replace(" ", "\t").rstrip()).encode(),
}


@pytest.mark.parametrize("seed", range(8))
def test_uai_tables_vary_last_variable_fastest(shell, seed):
    rng = np.random.default_rng(seed)
    cardinalities = rng.integers(1, 5, 5)
    scopes = [rng.choice(5, size, replace=False) for size in (0, 1, 2, 2, 3, 4)[: 4 + seed % 3]]
    tables = [
        rng.random(cardinalities[scope]) * (rng.random(cardinalities[scope]) > 0.05 * len(scope)) for scope in scopes
    ]
    parts = [
        [5],
        cardinalities,
        [len(scopes)],
        *([len(scope), *scope] for scope in scopes),
        *([table.size, *np.ravel(table)] for table in tables),
    ]
    Path("m.uai").write_text("MARKOV\n" + "\n".join(" ".join(map(str, part)) for part in parts))
    products = {
        labels: np.prod(
            [np.asarray(table)[tuple(np.array(labels)[scope])] for scope, table in zip(scopes, tables, strict=True)]
        )
        for labels in itertools.product(*map(range, cardinalities))
    }
    best = max(products, key=products.get)
    assert shell.run_json("solve m.uai --solver ilp -o m.mpe")["energy"] == pytest.approx(-np.log(products[best]))
    header, count, *labels = Path("m.mpe").read_text().split()
    assert (header, count, products[tuple(map(int, labels))]) == ("MPE", "5", products[best])


@pytest.mark.parametrize("evidence", ["2 3 1 0 0", "1\n2 3 1 0 0\n"])
def test_evidence_fixes_variables(shell, evidence):
    Path("m.uai").write_text(UAI)
    Path("e").write_text(evidence)
    shell("solve m.uai --evidence e -o x.npy")
    assert np.load("x.npy").tolist() == [0, 1, 0, 1]


def test_evidence_that_is_infeasible_writes_no_output(shell):
    Path("m.uai").write_text(UAI)
    Path("e").write_text("3 1 0 2 0 3 1")
    assert "forbidden" in shell.run_expecting_error("solve m.uai --evidence e -o y.npy", 1)
    assert not Path("y.npy").exists()


@pytest.mark.parametrize("seed", range(10))
def test_dimacs_flow_matches_scipy(shell, seed):
    rng = np.random.default_rng(seed)
    arcs = np.column_stack([rng.integers(0, 8, (40, 2)), rng.integers(0, 30, 40)])
    lines = [f"a {tail + 1} {head + 1} {capacity}" for tail, head, capacity in arcs]
    Path("g.max").write_text("\n".join(["p max 8 40", "n 3 t", "n 5 s", *lines]))
    flow = maximum_flow(coo_array((arcs[:, 2], arcs.T[:2]), (8, 8)).tocsr().astype(np.int32), 4, 2).flow_value
    assert shell.run_json("solve g.max -o cut.txt")["flow"] == flow
    source_side = [int(line[2:]) - 1 for line in Path("cut.txt").read_text().splitlines()[2:]]
    assert (4 in source_side, 2 in source_side) == (True, False)
    assert arcs[np.isin(arcs[:, 0], source_side) & ~np.isin(arcs[:, 1], source_side), 2].sum() == flow


@pytest.mark.parametrize("encoding", TEXT_ENCODERS)
def test_read_model_accepts_text_encodings(shell, encoding):
    for name, text, energy in (("m.uai", UAI, -np.log(0.324)), ("g.max", DIMACS, 19)):
        Path(name).write_bytes(TEXT_ENCODERS[encoding](text))
        assert shell.run_json(f"solve {name}")["energy"] == pytest.approx(energy)


@pytest.mark.parametrize("encoding", TEXT_ENCODERS)
def test_stereo_accepts_calibration_and_config_in_text_encodings(shell, encoding):
    scenes.save_image("l.png", scenes.make_stereo_pair()[0])
    scenes.save_image("r.png", scenes.make_stereo_pair()[1])
    Path("calib.txt").write_bytes(
        TEXT_ENCODERS[encoding]("cam0=[100 0 80; 0 100 30; 0 0 1]\ndoffs = 4\nbaseline=50\nndisp=12\n")
    )
    Path("c.yaml").write_bytes(
        TEXT_ENCODERS[encoding]("preset: fast\nsolver: {tolerance: 1e-2}\n").replace(b"\t", b" ")
    )
    report = shell.run_json("stereo l.png r.png -o d.pfm --calib calib.txt -c c.yaml --depth z.npy --point-cloud p.ply")
    assert (report["disparities"], report["config"]["solver"]["tolerance"]) == ([0, 11], 0.01)
    assert np.median(np.load("z.npy")) == pytest.approx(500, rel=1e-3)
    points = np.frombuffer(Path("p.ply").read_bytes().split(b"end_header\n")[1], "3<f4,3u1")["f0"]
    assert np.median(points[:, 2]) == pytest.approx(500, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.uai", UAI[:-10], "m.uai:13: the file ends"),
        ("m.uai", UAI.replace("2 0 2", "2 0 9"), "m.uai:7: a variable"),
        ("m.uai", UAI.replace("2 0 2", "2 0 0"), "m.uai:7: this scope has variable 0 twice"),
        ("m.uai", UAI.replace("4  0.8", "5  0.8"), "m.uai:12: table 3 should have 4"),
        ("m.uai", UAI.replace("0.8", "0,8"), "m.uai:12: expected a number"),
        ("m.uai", UAI.replace("0.8", "-1"), "m.uai:12: an entry"),
        ("m.uai", "MARKOV\n99999999999\n2 2", "m.uai:2: .* more than the file holds"),
        ("g.max", DIMACS.replace("a 5 6 10\n", ""), "g.max:12: .* 9 arcs, but the file has 8"),
        ("g.max", DIMACS.replace("a 2 3 2", "a 2 7 2"), "g.max:7: the nodes are 1 to 6"),
        ("g.max", DIMACS.replace("a 2 3 2", "a 2 3 -2"), "g.max:7: expected a FROM"),
        ("g.max", DIMACS.replace("max 6", "max 99999999999"), "g.max:2: declares"),
        ("g.max", DIMACS.replace("n 6 t", "n 1 t"), "g.max:4: .* two different nodes"),
    ],
)
def test_read_model_reports_line_of_error(shell, name, text, message):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_model(Path(name))


@pytest.mark.parametrize(("name", "text"), [("m.uai", UAI), ("g.max", DIMACS)])
def test_read_model_solves_or_rejects_fuzzed_files(shell, name, text):
    rng, solved_count = np.random.default_rng(0), 0
    replacements = [
        "",
        "0",
        "1",
        "3",
        "-1",
        "1e999",
        "nan",
        "99999999999999999999",
        "0.5",
        "x",
        "\n",
        "\0",
        "é",
        "#",
        "\f",
    ]
    for _ in range(600):
        words = text.replace("\n", " \n ").split(" ")
        for index in rng.integers(len(words), size=rng.integers(1, 4)):
            words[index] = rng.choice(replacements)
        Path(name).write_text(" ".join(words)[: rng.integers(1000)], "utf-8")
        with contextlib.suppress(InputError, NoSolutionError):
            solved_count += np.isfinite(minimize(read_model(Path(name)), iterations=5).energy)
    assert solved_count > 10


def test_npz_rejects_object_arrays(shell):
    np.savez("objects.npz", unary=np.array([{}], object))
    assert "not numbers" in shell.run_expecting_error("solve objects.npz")


def test_npz_rejects_shape_larger_than_file(shell):
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("unary.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**6,) * 2})
    assert "more than the file holds" in shell.run_expecting_error("solve huge.npz")


@pytest.mark.parametrize(("suffix", "compression"), [("gz", gzip), ("xz", lzma), ("bz2", bz2)])
def test_read_model_decompresses_text(shell, suffix, compression):
    Path(f"m.uai.{suffix}").write_bytes(compression.compress(b"MARKOV 1 2 1 1 0 2 0.25 0.5"))
    assert shell.run_json(f"solve m.uai.{suffix}")["energy"] == pytest.approx(np.log(2))


@pytest.mark.parametrize(("suffix", "compression"), [("gz", gzip), ("xz", lzma), ("bz2", bz2)])
def test_read_model_limits_memory_of_decompressed_text(shell, suffix, compression):
    Path(f"m.uai.{suffix}").write_bytes(compression.compress(b"0 " * 5_000_000))
    assert "needs about" in shell.run_expecting_error(f"solve m.uai.{suffix} --max-memory 100MB")


def test_uai_lg_file_holds_natural_logarithms(shell):
    Path("m.LG").write_text("MARKOV 1 3 1 1 0 3 -3 -2 -inf")
    assert shell.run_json("solve m.LG")["energy"] == 2


@pytest.mark.parametrize("count", [3, 5])
def test_dimacs_arc_count_may_omit_zero_capacity_arcs(shell, count):
    Path("g.max").write_text(f"p max 4 {count}\nn 1 s\nn 2 t\na 1 3 5\na 1 4 0\na 3 4 3\na 4 3 0 0\na 4 2 9\n")
    assert shell.run_json("solve g.max")["flow"] == 3
