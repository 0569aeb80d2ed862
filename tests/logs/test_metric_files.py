"""A metric's JSON and CSV files, as programs and spreadsheets save them."""

from math import nan

import pytest

from gate.core.own_metrics import OwnMetric
from gate.logs.formats.madengine import read_results
from gate.logs.metric_files import read_points


@pytest.fixture
def values(tmp_path):
    def read(content, key, name="result.csv", unit="ms", **keys):
        file = tmp_path / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        metric = OwnMetric("m", unit, file=name, key=key, **keys)
        return [point.value for point in read_points(file, metric)]

    return read


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ('{"p99": {"ms": 12.5}}', "p99.ms", [12.5]),
        ('{"p99.ms": 12}', "p99.ms", [12]),
        ('{"lat": {"p99": {"9": 1}, "p99.9": {"ms": 3}}}', "lat.p99.9.ms", [3]),
        ('{"a": [1, null, 2]}', "a", [1, 2]),
        ('{"a": [{"t": 1}, {"t": 2}]}', "a.t", [1, 2]),
        ('{"a": [{"t": 1}, {"t": 2}]}', "a[0].t", [1]),
        ('{"a": [{"t": 1}, {"t": 2}]}', "a.-1.t", [2]),
        ('{"a": [{"name": "x", "t": 1}, {"name": "y", "t": 2}]}', "a.y.t", [2]),
        ('[{"name": "p50", "value": 1}, {"name": "p99", "value": 2}]', "p99", [2]),
        ('# run 1\n{"t": 1}\n\n{"loss": 3}\n{\n"t": 2}\n', "t", [1, 2]),
        ('{"t": "1,234.5 ms"}', "t", [1234.5]),
        ('{"t": "1.5 s"}', "t", [1500]),
        ('{"t": {"value": 1.5, "unit": "s"}}', "t", [1500]),
        ('{"t": {"values": [1, 2], "unit": "seconds"}}', "t.values", [1000, 2000]),
        ('[{"name": "BM/8", "real_time": 2, "time_unit": "s"}]', "BM/8.real_time", [2000]),
        ('[{"op": "a", "t": 1}, {"op": "b", "t": 2}]', "b.t", [2]),
        ('[{"size": 512, "t": 1}, {"size": 1024, "t": 2}]', "1024.t", [2]),
        ('{"step": 1, "phase": "cold", "t": 1}\n{"step": 2, "phase": "hot", "t": 2}', "t", [1, 2]),
        (
            '{"ts": "10:01", "rss_bytes": 5, "t": 1} {"ts": "10:02", "rss_bytes": 7, "t": 2}',
            "t",
            [1, 2],
        ),
    ],
)
def test_json(values, text, key, expected):
    assert values(text, key, "result.json") == expected


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ("p50,p99\n1,12.5\n", "p99", [12.5]),
        ("name,value\np50,1\np99,12.5\n", "p99", [12.5]),
        ("p50,1\np99,12.5\n8B,3\n", "p99", [12.5]),
        ("model,performance,metric,tp\nm,12.5,p99,8\nm,1,p50,8\n", "p99", [12.5]),
        ("op,p50,p99\nprefill,1,2\ndecode,3,4\n", "decode.p99", [4]),
        ("size,time\n1GiB,7\n2GiB,9\n", "1GiB", [7]),
        ("step,t\n1,5\n2,\n3,6\nTotal,11\n", "t", [5, 6]),
        ("p99\n\nop;P99 (ms)\n;\nx;1.234,5\n", "p99", [1234.5]),
        ("p50;p99\n1;1,234\n", "p99", [1.234]),
        ("p50;p99\n1,5;1.234\n", "p99", [1234]),
        ('p50,p99\n1,"12,345"\n', "p99", [12345]),
        ("p50\tp99\n1\t1\u202f234,5\n", "p99", [1234.5]),
        ("p99\n12,5\n", "p99", [12.5]),
        ("use,p99\n85%,12.5ms\n", "use", [85]),
        ("use,p99\n85%,500 \u00b5s\n", "p99", [0.5]),
        ("step,t\nstep1,5\nstep2,6\nTotal,11\n", "t", [5, 6]),
        ("t,step\n5,1\n6,2\n11,Total\n11,\n", "t", [5, 6]),
        ("batch,t\n1,5\n2,6\n", "t", [5, 6]),
        (",rate,t\n0,10,5\n1,11,6\n", "t", [5, 6]),
        ("step,t\n1,5\n\nstep,mem\n1,4000\n\nstep,t\n2,6\n", "t", [5, 6]),
        ("step,t\n1,5\n\nstep,mem\n1,4000\n", "mem", [4000]),
        ("t (s)\n1.5\n", "t", [1500]),
        ("name,value,unit\nt,1.5,s\n", "t", [1500]),
        ("t,1.5,s\n", "t", [1500]),
        ("batch,gpus,t\n8,1,1\n16,8,20\n", "8.t", [1]),
        (",size,t\n0,1,5\n1,2,6\n", "1.t", [5]),
        ("op,size,t\na,8,1\na,64,2\nb,64,3\n", "a.64.t", [2]),
    ],
)
def test_csv(values, text, key, expected):
    assert values(text, key) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings_and_line_ends(values, encoding):
    assert values("p99;Gr\u00f6\u00dfe\r\n12,5;1\r\n".encode(encoding), "p99") == [12.5]
    assert values('{"p99":\r\n12.5}'.encode(encoding), "p99", "r.json") == [12.5]


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ('{"p99": {"us": 1}, "rate": 2}', "p99.ms", "no key `p99.ms`; the nearest are `p99.us`"),
        ('{"p99": {"ms": 1}}', "p99", "no number, but holds `p99.ms`"),
        ('{"p99": NaN}', "p99", "blank or NaN"),
        ('{"p99": true}', "p99", "is not a number"),
        ('{"t": 1}\n{"t": ', "t", "line 2 is not JSON"),
        ('[{"name": "a", "t": 1}, {"name": "b", "t": 2}]', "t", "choose one, as in `key: a.t`"),
        ("", "t", "it is empty"),
        ("latency,rate\n1,2\n", "latncy", "the nearest are `latency`"),
        ("op,t\nprefill,1\ndecode,2\n", "t", "choose one, as in `key: prefill.t`"),
        ("op,a,b\ndecode,1,2\n", "decode", "2 numbers for `decode`"),
        ("a;t\n1;1.234\n", "t", "line 2: '1.234' may have a decimal mark or one for thousands"),
        ("a,t\n1,1,234.5\n", "t", "line 2 has 3 cells"),
        ("a,t\n1,#DIV/0!\n2,3\n", "t", "line 2: '#DIV/0!' is not a number"),
        ("a,t\n1,1.2k\n", "t", "is in k, and the metric is in ms"),
        ("model,t\nllama-7b,1\nllama-13b,2\n", "t", "as in `key: llama-7b.t`"),
        (",op,t\n0,reduce,1\n1,gather,2\n", "t", "as in `key: reduce.t`"),
        ("size,t\n1024,1\n2048,2\n", "t", "as in `key: 1024.t`"),
        ("x,t\n1,1\n4,2\n16,3\n", "t", "as in `key: 1.t`"),
        ("stat,t\np50,1\np99,2\n", "t", "as in `key: p50.t`"),
        ("op,size,t\na,8,1\na,64,2\nb,64,3\n", "a.t", "as in `key: a.8.t`"),
        ('[{"op": "a", "t": 1}, {"op": "b", "t": 2}]', "t", "as in `key: a.t`"),
        ('[{"name": "BM/8", "t": 1}, {"name": "BM/64", "t": 2}]', "t", "as in `key: BM/8.t`"),
        ('[{"size": 1, "t": 1}, {"size": 2, "t": 2}]', "t", "as in `key: 0.t`"),
        ("t,t\n1,2\n", "t", "the heading `t` twice"),
        ("step,t\n1,5\n\nt,size\n1,8\n", "t", "line 4 starts a second table"),
    ],
)
def test_what_is_unclear_is_named(values, text, key, message):
    with pytest.raises(ValueError, match=message):
        values(text, key)


def test_a_nan_is_a_step_and_a_blank_is_none(values):
    expected = pytest.approx([1, nan, 2], nan_ok=True)
    assert values('{"a": [1, null, NaN, 2]}', "a") == expected
    assert values("step,t\n1,1\n2,\n3,NaN\n4,2\n", "t") == expected


@pytest.mark.parametrize("cell", ["100 Gb/s", "100 Gbps", "12500 MB/s", "12.5 gb/sec", "12.5 GBps"])
def test_sizes_are_converted(values, cell):
    assert values(f"bw\n{cell}\n", "bw", unit="GB/s") == [12.5]


def test_a_stated_decimal_mark_settles_it(values):
    assert values("a;t\n1;1.234\n", "t", decimal_mark=".") == [1.234]
    assert values("a;t\n1;1.234\n", "t", decimal_mark=",") == [1234]


@pytest.mark.parametrize(
    ("metric", "unit", "higher"),
    [
        ("samples_per_second", "", True),
        ("tok_per_s_per_gpu", "", True),
        ("TFLOPS_per_gpu", "", True),
        ("throughput_gen", "tok/sec", True),
        ("accuracy", "", True),
        ("median_ttft", "ms", False),
        ("latency (ms)", "", False),
        ("seconds_per_iteration", "", False),
        ("step", "s/it", False),
        ("hours", "", False),
        ("training", "min", False),
        ("min_accuracy", "", True),
        ("tokens/ms", "", True),
        ("images_per_ms", "", True),
        ("memory_GBps", "", True),
    ],
)
def test_a_mad_metrics_direction_goes_by_its_words(metric, unit, higher):
    (point,) = read_results(f"model, performance, metric, unit\nm, 2.5, {metric}, {unit}\n")
    assert (point.value, point.unit, point.higher_is_better) == (2.5, unit or metric, higher)


def test_mads_rows_get_distinct_names():
    rows = ["BF16,8,1", "FP8,8,2", "FP8,8,3"]
    text = "precision,tp,performance,model,metric\n" + "".join(f"{row},m,x\n" for row in rows)
    assert [point.name for point in read_results(text)] == ["m/BF16/x", "m/FP8/x", "m/FP8/x#2"]
