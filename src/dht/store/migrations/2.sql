-- One row. `probe` is where the readiness check writes.
CREATE TABLE log (identity TEXT NOT NULL, probe BLOB);
INSERT INTO log (identity) VALUES (lower(hex(randomblob(16))));

-- A key is random, so that it stays unique when a log is copied, or restored from a backup.
-- The views of one part share a `cycle`.
ALTER TABLE inspections ADD COLUMN key TEXT;
ALTER TABLE inspections ADD COLUMN product TEXT;
ALTER TABLE inspections ADD COLUMN view TEXT;
ALTER TABLE inspections ADD COLUMN cycle TEXT;
ALTER TABLE inspections ADD COLUMN provisional INTEGER;
UPDATE inspections SET key = lower(hex(randomblob(16)));
CREATE UNIQUE INDEX by_key ON inspections (key);
CREATE INDEX by_time ON inspections (time);
CREATE INDEX by_decision ON inspections (decision);
CREATE INDEX by_label ON inspections (label);
CREATE INDEX by_product ON inspections (product);
CREATE INDEX by_part ON inspections (part) WHERE part IS NOT NULL;
CREATE INDEX by_lot ON inspections (lot) WHERE lot IS NOT NULL;
CREATE INDEX by_station ON inspections (station) WHERE station IS NOT NULL;
CREATE INDEX by_cycle ON inspections (cycle) WHERE cycle IS NOT NULL;
CREATE INDEX by_correction ON inspections (correction, decision, label)
    WHERE correction IS NOT NULL;
DROP INDEX corrected;

-- Only ever appended to. `correction` and `reviewed` of an inspection repeat its last answer.
-- `annotations` is for JSON, where an operator drew on the image.
CREATE TABLE answers (
    id INTEGER PRIMARY KEY, inspection INTEGER NOT NULL REFERENCES inspections,
    time TEXT NOT NULL, operator TEXT, label TEXT, annotations TEXT
);
CREATE INDEX answers_of ON answers (inspection);
CREATE INDEX answers_by_label ON answers (label);
INSERT INTO answers (inspection, time, label)
    SELECT id, reviewed, correction FROM inspections WHERE reviewed IS NOT NULL
    ORDER BY reviewed, id;

-- The new name also stops a program of schema 1, if one still runs, from saving a label that
-- `answers` would lack.
ALTER TABLE images RENAME COLUMN kept TO pinned;

-- `role` is 'live', or 'shadow' for a model that decides nothing. Such a model's results are kept
-- apart, so that `inspections` has one row for each image.
CREATE TABLE releases (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, product TEXT, model TEXT NOT NULL,
    path TEXT NOT NULL, role TEXT NOT NULL DEFAULT 'live', operator TEXT, note TEXT
);
INSERT INTO releases (time, model, path) SELECT since, hash, path FROM models ORDER BY since;
DROP TABLE models;
CREATE TABLE shadow_results (
    inspection INTEGER NOT NULL REFERENCES inspections, model TEXT NOT NULL,
    decision TEXT NOT NULL, label TEXT, result TEXT NOT NULL, PRIMARY KEY (model, inspection)
);

-- What happened to a picture that no inspection tells of.
CREATE TABLE events (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, source TEXT NOT NULL, kind TEXT NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX events_by_kind ON events (kind, time);

-- `attempts` is JSON: how often each file was being read when the program died.
CREATE TABLE sources (name TEXT PRIMARY KEY, attempts TEXT NOT NULL DEFAULT '{}');

-- A row lives until its sink has the result. `progress` is the sink's own note of a delivery that
-- has begun. Schema 1 knew a hot folder only by its results file, which stands in as the source
-- until the folder is watched again.
CREATE TABLE deliveries (
    source TEXT NOT NULL, sink TEXT NOT NULL, inspection INTEGER NOT NULL REFERENCES inspections,
    progress TEXT, PRIMARY KEY (source, sink, inspection)
) WITHOUT ROWID;
INSERT INTO deliveries
    SELECT CAST(results AS TEXT), 'results', id,
        json_object('path', hex(results), 'inode', NULL, 'offset', unwritten_at)
    FROM files WHERE unwritten_at IS NOT NULL;
INSERT INTO deliveries SELECT CAST(results AS TEXT), 'webhook', id, NULL FROM files WHERE unsent;

-- `path` is null once another file has taken the name.
ALTER TABLE files RENAME TO files_1;
CREATE TABLE files (
    id INTEGER PRIMARY KEY REFERENCES inspections, source TEXT NOT NULL, path BLOB,
    inode TEXT NOT NULL, size INTEGER NOT NULL, modified INTEGER NOT NULL, changed INTEGER,
    digest TEXT NOT NULL, checksum TEXT
);
INSERT INTO files (id, source, path, inode, size, modified, digest)
    SELECT id, CAST(results AS TEXT), path, inode, size, modified, digest FROM files_1
    WHERE length(path);
DROP TABLE files_1;
CREATE INDEX by_path ON files (path);
CREATE INDEX by_stamp ON files (modified);
