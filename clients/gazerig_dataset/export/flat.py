"""Parquet and CSV: a file for each table."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

from gazerig_dataset.manifest import MANIFEST_FILE
from gazerig_dataset.progress import Progress
from gazerig_dataset.recording import Recording
from gazerig_dataset.tables import TABLES, read_table

_ROW_GROUP_BATCHES = 8
_EXPORTED = [name for name in TABLES if name not in ("gaze", "pose")]  # Those two are columns of `samples`.


def write_parquet(recording: Recording, draft: Path, out: Path, progress: Progress) -> None:
    for name, schema, batches in _tables(recording, draft, out.suffix.lower() == ".parquet", progress):
        described = schema.with_metadata({"gazerig": recording.manifest.as_json()})
        texts = [field.name for field in schema if field.type == pa.string()]
        options = {"compression": "zstd", "use_dictionary": texts}
        with pyarrow.parquet.ParquetWriter(draft / f"{name}.parquet", described, **options) as writer:
            while group := [batch for _, batch in zip(range(_ROW_GROUP_BATCHES), batches, strict=False)]:
                writer.write_table(pa.Table.from_batches(group))


def write_csv(recording: Recording, draft: Path, out: Path, progress: Progress) -> None:
    for name, schema, batches in _tables(recording, draft, out.suffix.lower() == ".csv", progress):
        with pyarrow.csv.CSVWriter(str(draft / f"{name}.csv"), schema) as writer:
            for batch in batches:
                writer.write_batch(pa.record_batch(list(map(_inert, batch.columns)), schema=schema))


def _inert(column: pa.Array) -> pa.Array:
    """A spreadsheet would run text that begins like a formula, unless an apostrophe comes first."""
    if column.type != pa.string():
        return column
    return pyarrow.compute.replace_substring_regex(column, r"^(\s*[=+\-@])", r"'\1")


def _tables(
    recording: Recording, draft: Path, samples_only: bool, progress: Progress
) -> Iterator[tuple[str, pa.Schema, Iterator[pa.RecordBatch]]]:
    def counted(name: str, reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        done, total = 0, recording.count(TABLES[name].kind)
        for batch in reader:
            yield batch
            done += batch.num_rows
            progress(f"Writing {name}", done, max(done, total))

    for name in ["samples"] if samples_only else _EXPORTED:
        reader = read_table(recording, name)
        yield name, reader.schema, counted(name, reader)
    if not samples_only:
        (draft / MANIFEST_FILE).write_bytes(recording.manifest.as_json())
