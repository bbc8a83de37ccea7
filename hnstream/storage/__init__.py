"""A pool's files: the journal, the compaction archive and the snapshot. Every call blocks."""
