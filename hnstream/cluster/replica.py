"""A journal whose source of truth is the changelog. The SQLite file is a disposable replica.

Triggers record which rows a transaction changes. Those are committed to Kafka before the local
transaction commits, so after a crash the replica can be behind the changelog but never ahead.
"""

import secrets
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hnstream.cluster.changelog import Changelog, ChangelogPage, ProducerExpiredError
from hnstream.cluster.changelog_format import ChangedRow
from hnstream.errors import FatalError, OwnershipLostError
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey
from hnstream.storage.sqlite import verify_checksums, write_row

_CREATE_POSITIONS = (
    "CREATE TABLE IF NOT EXISTS positions (topic TEXT PRIMARY KEY, next INT, lineage TEXT)"
)
_SELECT_KEY_COLUMNS = """
SELECT tables.name, columns.name FROM sqlite_schema tables, pragma_table_info(tables.name) columns
WHERE tables.type = 'table' AND tables.name != 'positions' AND columns.pk ORDER BY 1, columns.pk
"""

type _RowId = tuple[Any, ...]
"""A table's name, followed by the values of a primary key."""


class ReplicatedJournal(Journal):
    """First call `replay_changelog` and then `start_replication`, or `upload_journal`."""

    def __init__(self, path: Path, changelog: Changelog) -> None:
        super().__init__(path)
        self._changelog = changelog
        self._changed_rows: dict[_RowId, None] = {}
        self._key_columns: dict[str, list[str]] = {}
        self._fetch_rows(_CREATE_POSITIONS)
        for table, column in self._fetch_rows(_SELECT_KEY_COLUMNS):
            self._key_columns.setdefault(table, []).append(column)

    def replay_changelog(self) -> None:
        """Fence any previous owner, and apply every row that this replica lacks."""
        self._changelog.fence_other_writers()
        with super()._begin_transaction() as connection:
            for page in self._read_unapplied_pages():
                for table, primary_key, values in page.rows:
                    if values:
                        write_row(connection, table, values)
                    else:
                        connection.execute(f"DELETE {self._build_row_clause(table)}", primary_key)
                self._write_position(page.topic, page.next_offset, page.lineage)
        self._check_layouts()
        self.id = self.read_metadata(MetadataKey.JOURNAL_ID)

    def verify_changelog(self) -> None:
        """Raise OwnershipLostError unless Kafka has all that this replica has. It fences nobody."""
        with self._lock_connection():
            next(self._read_unapplied_pages(), None)

    def start_replication(self) -> None:
        """Write every later change to Kafka, and every existing row if the changelog is empty."""
        with super()._begin_transaction() as connection:
            position = connection.execute("SELECT lineage FROM positions").fetchone()
            self._lineage = position[0] if position else secrets.token_hex(8)
            if not position:
                self._replicate_rows(list(self._iterate_row_ids()), {})
            connection.create_function(
                "changed", -1, lambda *row: self._changed_rows.setdefault(row)
            )
            for table, columns in self._key_columns.items():
                for event, row in ("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old"):
                    primary_key = ", ".join(f"{row}.{column}" for column in columns)
                    connection.execute(
                        f"CREATE TEMP TRIGGER {table}_{event} AFTER {event} ON {table} "
                        f"BEGIN SELECT changed('{table}', {primary_key}); END"
                    )

    def upload_journal(self) -> None:
        """Make a single daemon's journal the group's. Raises FatalError if the group has one."""
        self._changelog.fence_other_writers()
        if any(self._changelog.read_pages({})):
            topics = " and ".join(self._changelog.topics)
            raise FatalError(
                f"{topics} already hold a journal. If it came from {self.path}, move that file "
                "away. If it is not needed, stop the group and delete those topics"
            )
        with self._lock_connection():
            verify_checksums(self._connection)
        self._fetch_rows("DELETE FROM positions")
        # A journal that was once in a group has since run with a single daemon's options.
        self._fetch_rows("DELETE FROM facts WHERE name = ?", MetadataKey.GROUP_OPTIONS)
        self.start_replication()

    def close(self) -> None:
        with self._lock_connection():
            self._changelog.close()
        super().close()

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with super()._begin_transaction() as connection:
            self._changed_rows.clear()
            yield connection
            if self._changed_rows:
                self._replicate_rows(self._changed_rows, self._read_source_offsets())

    def _read_source_offsets(self) -> dict[tuple[str, int], int]:
        """Return the offsets in the source topics that the current transaction has advanced."""
        topics = {key[0] for table, *key in self._changed_rows if table == "offsets"}
        rows = self._connection.execute("SELECT topic, partition, next FROM offsets")
        # An offset of 0 may belong to a partition that no longer exists, and block the commit.
        return {
            (topic, number): offset for topic, number, offset in rows if topic in topics and offset
        }

    def _replicate_rows(
        self, row_ids: Collection[_RowId], source_offsets: dict[tuple[str, int], int]
    ) -> None:
        def read_row(table: str, *primary_key: Any) -> ChangedRow:
            cursor = self._connection.execute(
                f"SELECT * {self._build_row_clause(table)}", primary_key
            )
            return ChangedRow(table, list(primary_key), cursor.fetchone())

        def append_rows() -> dict[str, int]:
            rows = (read_row(*row_id) for row_id in row_ids)
            return self._changelog.append_rows(self._lineage, rows, source_offsets)

        try:
            next_offsets = append_rows()
        except ProducerExpiredError:
            positions = self._connection.execute("SELECT topic, next FROM positions")
            self._changelog.renew_producer(dict(positions))
            next_offsets = append_rows()
        for topic, offset in next_offsets.items():
            self._write_position(topic, offset, self._lineage)

    def _read_unapplied_pages(self) -> Iterator[ChangelogPage]:
        """Start at the last applied record, to verify that the topics hold the same lineage."""
        positions = self._connection.execute(
            "SELECT topic, next, lineage FROM positions"
        ).fetchall()
        lineages = {lineage for _, _, lineage in positions}
        is_same_lineage = not positions
        for page in self._changelog.read_pages(
            {topic: offset - 1 for topic, offset, _ in positions}
        ):
            if not (is_same_lineage := not positions or page.lineage in lineages):
                break
            yield page
        if not is_same_lineage:
            raise OwnershipLostError(
                f"{self.path} is a replica of another journal than the group's topics hold. If its "
                "pool was deleted, delete this file. If the topics were lost, back it up first"
            )

    def _write_position(self, topic: str, next_offset: int, lineage: str) -> None:
        row = topic, next_offset, lineage
        self._connection.execute("REPLACE INTO positions VALUES (?, ?, ?)", row)

    def _iterate_row_ids(self) -> Iterator[_RowId]:
        for table, columns in self._key_columns.items():
            yield from self._connection.execute(
                f"SELECT '{table}', {', '.join(columns)} FROM {table}"
            )

    def _build_row_clause(self, table: str) -> str:
        conditions = " AND ".join(f"{column} = ?" for column in self._key_columns[table])
        return f"FROM {table} WHERE {conditions}"
