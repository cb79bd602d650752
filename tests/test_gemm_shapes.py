"""Lists of shapes for `opgraph gemm`, as people type or save them."""

import pytest

from opgraph.benchmarking.gemm.sweep import Sweep
from opgraph.cli import main

BOTH = [(1280, 2, 320), (640, 4160, 64)]


@pytest.fixture
def read(monkeypatch):
    """The shapes that the command would measure."""
    measured = []
    monkeypatch.setattr(Sweep, "measure", lambda _, shape, dtype: measured.append(shape))

    def run(*words, status=0):
        assert main(["gemm", *map(str, words)]) == status
        return measured

    return run


def test_there_are_18_by_default(read):
    shapes = read()
    assert (len(shapes), shapes[0], shapes[-1]) == (18, (1280, 2, 320), (512, 8320, 512))


@pytest.mark.parametrize(
    "line",
    [
        "1280x2x320 640X4160X64",
        "1280\u00d72\u00d7320, 640*4160*64",
        "1280 x 2 x 320 640 \u00d7 4160 \u00d7 64",
        "1280,2,320 640,4160,64",
        "1280, 2, 320; 640, 4160, 64",
        "1280 2 320 640 4160 64",
        "1280x2x320,640x4160x64",
        "1280,2,320;640,4160,64",
        "[[1280, 2, 320], [640, 4160, 64]]",
        "(1280,2,320) (640;4160;64)",
        "1280\uff0c2\uff0c320 \uff08640\uff0c4160\uff0c64\uff09",
        "m=1280,n=320,k=2 rows=640 inner=4160 cols=64",
        "--shapes 1280x2x320 --shapes 640x4160x64 1280x2x320",
        "1280x320x2 640x64x4160 --order m,n,k",
    ],
)
def test_typed_shapes(read, line):
    assert read(*line.split()) == BOTH


@pytest.mark.parametrize(
    "text",
    [
        "1280x2x320\r\n\r\n640x4160x64  \r\n",
        "# 2 shapes\n1280 2 320 // thin\n640\t4160\t64 # 5 ms",
        "shapes:\n  - 1280x2x320\n  - [640, 4160, 64]",
        "1. 1280 2 320\n2) 640x4160x64",
        "* 1280*2*320\n\u2022 640x4160x64",
        "shapes = [\n  [1280, 2, 320],\n  [640, 4160, 64],\n]",
        "Run 7\nM;K;N;\n1280;2;320;\n;;;\n640;4160;64;",
        'layer,Columns,Rows,Inner,ms\nfc 1,320,"1,280",2,0.5\n"fc,2",64.0,640,4160,',
        "\tm\tn\tk\n0\t1280\t320\t2\n1\t640\t64\t4160",
        "# inner rows columns\n2 1280 320\n4160x640x64",
        "K x M x N\n2x1280x320\n4160x640x64",
        "| m | k | n |\n|---|---|---|\n| 1280 | 2 | 320 |\n| 640 | 4160 | 64 |",
        '[{"m": 1280, "k": 2, "n": 320}, {"n": 64, "k": 4160, "m": 640}]',
        "1.280000000000000000e+03 2.0e+00 3.2e+02\n6.4e2 4160.000000 64",
        "形状\n1280,2,320\n640,4160,64",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_shapes(read, tmp_path, text, encoding):
    (tmp_path / "shapes.csv").write_bytes(text.encode(encoding))
    assert read(tmp_path / "shapes.csv") == BOTH


def test_m_n_k_is_explained_and_can_be_overridden(read, tmp_path, capsys):
    (tmp_path / "shapes").write_text("m,n,k\n1,2,3")
    assert read(tmp_path / "shapes") == [(1, 3, 2)]
    assert "read as rows, columns, inner" in capsys.readouterr().err
    assert read(tmp_path / "shapes", "--order", "rows,inner,columns")[1:] == [(1, 2, 3)]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (f"1x1x1\n{line}", "shapes.txt:2")
            for line in ("1x2", "1,2,3,4", "0x2x2", "-1 2 3", "1.5 2 3", "1,280x2", "1.000 2 3")
        ),
        ("1x1x1\n#DIV/0!,2,3", "shapes.txt:2"),
        ("1x1x1\n1.25e1,2,3", "shapes.txt:2"),
        ("1x1x1\nfour by four", "shapes.txt:2"),
        ("m,k,n,ms\n1,280,2,3,0.5", "shapes.txt:2"),
        ("m,k,n,ms\n1,,2,3", "shapes.txt:2"),
        ("1x1x\x1b[31m", "\\x1b[31m"),
        ("m,k,n\n", "found none"),
        pytest.param("1x1x1\n" * 1001, "found more", id="many"),
        pytest.param("1" * 40000, "lines of at most", id="long"),
        pytest.param("\n" * 2**21, "at most 1 MiB", id="large"),
    ],
)
def test_a_bad_list_is_refused_with_its_line(read, tmp_path, capsys, text, message):
    (tmp_path / "shapes.txt").write_text(text)
    assert read(tmp_path / "shapes.txt", status=1) == []
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("words", [["missing.csv"], ["1x2"], ["1x2x3", "junk"], ["junk", "1x2x3"]])
def test_bad_words_are_refused(read, capsys, words):
    assert read(*words, status=1) == []
    assert "opgraph: error" in capsys.readouterr().err


def test_a_row_of_totals_is_no_shape(read, tmp_path, capsys):
    path = tmp_path / "shapes.csv"
    path.write_text("layer,m,k,n\nsummary,1280,2,320\nout,640,4160,64\nTotal,1920,4162,384\n")
    assert read(path) == BOTH
    assert "shapes.csv:4 sums up the other rows" in "".join(capsys.readouterr())
