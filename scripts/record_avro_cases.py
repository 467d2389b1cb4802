#!/usr/bin/env python3
"""Records tests/data/avro with fastavro, so that panewise is checked against another library.

pip install fastavro cramjam backports.zstd
python scripts/record_avro_cases.py
"""

import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import fastavro

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "data" / "avro"
Json = dict[str, Any]


def record(title: str, /, **fields: Any) -> Json:
    listed = [{"name": name, "type": of} for name, of in fields.items()]
    return {"type": "record", "name": title, "fields": listed}


def logical(of: str, name: str, **more: int) -> Json:
    return {"type": of, "logicalType": name, **more}


def array(items: Any) -> Json:
    return {"type": "array", "items": items}


MILLIS = logical("long", "timestamp-millis")
MICROS = logical("long", "timestamp-micros")
PRICE = logical("bytes", "decimal", precision=10, scale=2)
NOON = datetime(2024, 2, 29, 12, 0, 0, 123000, UTC)

EVERY_TYPE = record(
    "Everything",
    id="long",
    small="int",
    flag="boolean",
    ratio="float",
    score="double",
    name="string",
    note=["null", "string"],
    raw="bytes",
    code={"type": "fixed", "name": "Code", "size": 2},
    state={"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
    price=PRICE,
    total={
        "name": "Total",
        **logical("fixed", "decimal", size=9, precision=20, scale=4),
    },
    uid=logical("string", "uuid"),
    day=logical("int", "date"),
    clock=logical("int", "time-millis"),
    millis=MILLIS,
    micros=MICROS,
    wall=logical("long", "local-timestamp-micros"),
    tags=array("string"),
    counts={"type": "map", "values": "long"},
    place=record("Place", city="string", point=["null", record("Point", x="double")]),
    lines=array(record("Line", sku="string", quantity="int")),
    chain=["null", record("Link", n="int", next=["null", "Link"])],
)
EVERY_VALUE: list[Json] = [
    {
        "id": 9007199254740993,
        "small": 64,
        "flag": True,
        "ratio": 1.5,
        "score": 0.1,
        "name": 'größer "東京"',
        "note": "a note",
        "raw": b"plain",
        "code": b"de",
        "state": "PAID",
        "price": Decimal("1.28"),
        "total": Decimal("12345678901.2345"),
        "uid": UUID("123e4567-e89b-12d3-a456-426614174000"),
        "day": date(2024, 2, 29),
        "clock": time(23, 59, 59, 999000),
        "millis": NOON,
        "micros": NOON.replace(microsecond=123456),
        "wall": NOON.replace(tzinfo=None),
        "tags": ["a", ""],
        "counts": {"x": 1, "y": -2},
        "place": {"city": "Oslo", "point": {"x": -2.5}},
        "lines": [{"sku": "p", "quantity": 1}, {"sku": "q", "quantity": 2}],
        "chain": {"n": 1, "next": {"n": 2, "next": None}},
    },
    {
        "id": -(2**63),
        "small": -(2**31),
        "flag": False,
        "ratio": -0.25,
        "score": 1e300,
        "name": "",
        "note": None,
        "raw": b"",
        "code": b"no",
        "state": "NEW",
        "price": Decimal("-99999999.99"),
        "total": Decimal("-0.0001"),
        "uid": UUID(int=0),
        "day": date(1969, 12, 31),
        "clock": time(0, 0, 1),
        # So near the epoch, the size of the number would suggest another unit.
        "millis": datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC),
        "micros": datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
        "wall": datetime(1970, 1, 1, tzinfo=UTC).replace(tzinfo=None),
        "tags": [],
        "counts": {},
        "place": {"city": "", "point": None},
        "lines": [],
        "chain": None,
    },
]

# The second version reorders, widens, renames, drops and adds fields, and refers to another schema.
BUYER = {"namespace": "shop", **record("Buyer", city="string")}
ORDER_1 = record(
    "Order", id="int", item="string", price=PRICE, ts=MILLIS, note="string"
)
ORDER_2 = record(
    "Order",
    ts=MICROS,
    extra={"type": "map", "values": array("double")},
    id="long",
    product=["null", "string"],
    price=logical("bytes", "decimal", precision=12, scale=3),
    buyer="shop.Buyer",
)
ORDER_2["fields"][3]["aliases"] = ["item"]
FIRST = {"id": 1, "item": "tea", "price": Decimal("2.50"), "ts": NOON, "note": "gift"}
SECOND = {
    "ts": NOON.replace(microsecond=7),
    "extra": {"k": [1.0, 2.0]},
    "id": 2**40,
    "product": "rice",
    "price": Decimal("-0.100"),
    "buyer": {"city": "Lyon"},
}
TOO_FINE = {**SECOND, "price": Decimal("0.001")}


def derived(namespace: str, /, **fields: Any) -> Json:
    """The schema that a sink makes for its columns."""
    listed = [
        {"name": name, "type": ["null", of], "default": None}
        for name, of in fields.items()
    ]
    return {"type": "record", "name": "Row", "namespace": namespace, "fields": listed}


RESULT = derived(
    "panewise",
    id="long",
    item="string",
    price=PRICE,
    ts=MICROS,
    note="string",
    buyer=derived("panewise.buyer", city="string"),
)
RESULTS: list[Json] = [
    {**FIRST, "buyer": None},
    {
        "id": 2**40,
        "item": "rice",
        "price": Decimal("-0.10"),
        "ts": SECOND["ts"],
        "note": None,
        "buyer": {"city": "Lyon"},
    },
]


def case(schema: Json, values: list[Json]) -> Json:
    """The schema, and the bytes of each value, which fastavro also reads back as that value."""
    named: Json = {}
    fastavro.parse_schema(BUYER, named)
    parsed = fastavro.parse_schema(schema, named)
    written = []
    for value in values:
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, parsed, value)
        buffer.seek(0)
        assert fastavro.schemaless_reader(buffer, parsed) == value
        written.append(buffer.getvalue().hex())
    return {"schema": json.dumps(schema), "values": written}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    cases = {
        "every_type": case(EVERY_TYPE, EVERY_VALUE),
        "buyer": case(BUYER, []),
        "order_1": case(ORDER_1, [FIRST]),
        "order_2": case(ORDER_2, [SECOND, TOO_FINE]),
        "result": case(RESULT, RESULTS),
    }
    (FOLDER / "cases.json").write_text(json.dumps(cases, indent=1) + "\n")
    for number, codec in enumerate(["null", "deflate", "snappy", "zstandard"]):
        # Fields swap places from file to file, and each file has several blocks.
        schema = record("Event", id="long", item="string")
        schema["fields"] = schema["fields"][:: 1 if number % 2 else -1]
        events = [{"id": number * 100 + n, "item": f"{codec}\n{n}"} for n in range(30)]
        with (FOLDER / f"{codec}.avro").open("wb") as file:
            fastavro.writer(
                file,
                schema,
                events,
                codec,
                sync_interval=100,
                sync_marker=b"0123456789abcdef",
            )


if __name__ == "__main__":
    main()
